"""Each test has a project directory of its own, and counts effects in a file or at a server."""

import json
import os
import subprocess
import sys
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from continuum_gateway import Continuum

HERE = Path(__file__).parent
PRELUDE = """
import asyncio, os, signal, sys
from continuum_gateway import *

def act(what):
    with open("effects.txt", "a") as effects:
        print(what, file=effects)
    if os.environ.get("KILL_AT") == str(what):
        os.kill(os.getpid(), signal.SIGKILL)
"""


class Project:
    def __init__(self, directory):
        self.directory = directory
        self.processes = []

    def cli(self, *arguments):
        command = [sys.executable, "-m", "continuum_gateway", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)

    def json(self, *arguments):
        return json.loads(self.cli("--json", *arguments).stdout)

    def statuses(self):
        return [action["status"] for action in self.json("actions")["actions"]]

    def configure(self, text):
        Path(".continuum").mkdir(exist_ok=True)
        Path(".continuum/gateway.toml").write_text(textwrap.dedent(text))

    def resolve_all(self, verdict):
        for action in self.json("actions", "--status", "unknown")["actions"]:
            assert self.cli("resolve", action["action_id"], verdict).returncode == 0

    def script(self, text, *, under=(), **variables):
        Path("agent.py").write_text(PRELUDE + textwrap.dedent(text))
        launcher = [sys.executable, "-m", "continuum_gateway", *under, "--"] if under else []
        return self.program(*launcher, sys.executable, "agent.py", **variables)

    def program(self, *command, **variables):
        environment = os.environ | variables
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=180, check=False
        )

    def effects(self):
        path = Path("effects.txt")
        return path.read_text().splitlines() if path.exists() else []

    def serve(self, *command, after=""):
        """Starts a server, and returns the rest of the first line that starts with `after`."""
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        self.processes.append(process)
        ready = next(line for line in map(bytes.decode, process.stdout) if line.startswith(after))
        # A server whose pipe is full would stop.
        threading.Thread(target=process.stdout.read, daemon=True).start()
        return ready.removeprefix(after).strip()

    def gateway(self):
        command = [sys.executable, "-m", "continuum_gateway", "gateway", "--port", "0"]
        return f"http://{self.serve(*command, after='listening on ')}"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith("CONTINUUM_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    project = Project(tmp_path)
    yield project
    for process in project.processes:
        process.kill()
        process.wait()


@pytest.fixture
def continuum(project):
    with Continuum() as continuum:
        yield continuum


@pytest.fixture(params=["sidecar", "gateway"])
def run(request, project):
    with Continuum(project.gateway() if request.param == "gateway" else None) as continuum:
        yield continuum.run("job", goal="Bill December")


@pytest.fixture
def upstream():
    """A server that lists the requests that it has had. Its socket may be wrapped before `start`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.seen.append(self.path)
            body = json.dumps({"id": f"ch_{len(server.seen)}", "object": "charge"}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.seen = []
    server.address = f"127.0.0.1:{server.server_port}"
    server.start = threading.Thread(target=server.serve_forever, daemon=True).start
    yield server
    server.server_close()
