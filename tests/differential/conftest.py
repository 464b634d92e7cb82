"""Starts the `continuum` that is on PATH in front of the test servers."""

import json
import os
import re
import subprocess
import time
import uuid

import pytest
from clients import Way
from servers import Server, certificate, tls_context

METHODS = '["GET", "POST", "DELETE", "PROPFIND"]'
RULES = """
[[allow]]
host = "{host}"
prefix = "/allow"
methods = {methods}

[[routes]]
host = "{host}"
prefix = "/route"
methods = {methods}
action_type = "odd"
key_template = "{{@header.x-key}}"
claim = "auto"

[[routes]]
host = "{host}"
prefix = "/keyed"
action_type = "keyed"
key_template = "{{id}}"
claim = "auto"
success_when = {{ field = "ok", equals = true }}
"""


class Gateway:
    def __init__(self, directory, hosts, trusted):
        self.home = directory / ".continuum"
        self.home.mkdir()
        rules = "".join(RULES.format(host=host, methods=METHODS) for host in hosts)
        settings = f'upstream_ca = "{trusted}"\n[limits]\nguarded_body = "16MiB"\n'
        (self.home / "gateway.toml").write_text(settings + rules)
        self.log = directory / "log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                self.command("gateway", "--port", "0"), stderr=log, env=self.variables()
            )
        port = self.wait_for_log(r"127\.0\.0\.1:(\d+)")[1]
        self.way = Way(self.home / "ca.pem", int(port))

    def command(self, *args):
        return ["continuum", "--home", self.home, *args]

    def variables(self):
        return {"PATH": os.environ["PATH"]}

    def log_length(self):
        return len(self.log.read_text())

    def wait_for_log(self, pattern, start=0):
        deadline = time.monotonic() + 60
        while not (found := re.search(pattern, self.log.read_text()[start:])):
            assert self.process.poll() is None and time.monotonic() < deadline, pattern
            time.sleep(0.01)
        return found

    def status_of(self, key):
        command = self.command("actions", "--json")
        listed = subprocess.run(
            command, env=self.variables(), capture_output=True, check=False
        ).stdout
        found = [action for action in json.loads(listed)["actions"] if action["key"] == key]
        return found[0]["status"] if found else None

    def stop(self):
        self.process.terminate()
        self.process.wait()


@pytest.fixture(scope="session")
def trusted(tmp_path_factory):
    return certificate(
        tmp_path_factory.mktemp("tls"), "server", "-addext", "subjectAltName=DNS:localhost"
    )


@pytest.fixture(scope="session")
def servers(trusted):
    return {"http": Server(), "https": Server(tls_context(trusted))}


@pytest.fixture(scope="session")
def gateway(tmp_path_factory, servers, trusted):
    hosts = [server.origin for server in servers.values()]
    started = Gateway(tmp_path_factory.mktemp("gateway"), hosts, trusted)
    yield started
    started.stop()


@pytest.fixture
def gateway_for(tmp_path, trusted):
    """Returns a function that starts a gateway of the test's own for one server."""
    started = []

    def start(server, ca=trusted):
        started.append(Gateway(tmp_path, [server.origin], ca))
        return started[0]

    yield start
    for gateway in started:
        gateway.stop()


@pytest.fixture
def key():
    return uuid.uuid4().hex
