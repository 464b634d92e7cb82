"""Times a guarded function beside a claim and a report made directly: `library.py [CALLS]`."""

import http.client
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from continuum_gateway import Continuum

Send = Callable[[str, dict[str, Any]], Any]
CALLS = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
BINARY = [sys.executable, "-m", "continuum_gateway"]


def compare(title: str, continuum: Continuum, send: Send) -> None:
    """The two take turns on one ledger, so that a slow disk slows both."""
    guarded = continuum.run("job").effect("pay", key="{order}")(lambda order: {"id": order})

    def direct(order: int) -> None:
        call = {"run_id": "job", "action_type": "direct", "key": order}
        claim = send("intercept_action", call)
        report = {"run_id": "job", "action_key": claim["action_key"], "result": {"id": order}}
        assert send("complete_action", report)["status"] == "completed"

    def millis(function: Callable[[int], object], order: int) -> float:
        start = time.perf_counter()
        function(order)
        return (time.perf_counter() - start) * 1000

    rounds = [(millis(guarded, order), millis(direct, order)) for order in range(CALLS)]
    assert sum(1 for _ in continuum.run("job").actions("completed")) == 2 * CALLS
    ours, theirs = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"{title}: {ours:.2f} ms guarded, {theirs:.2f} ms direct, ratio {ours / theirs:.2f}")


def through_the_sidecar(home: str) -> None:
    command = [*BINARY, "--home", home, "serve", "--create"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sidecar:

        def send(method: str, params: dict[str, Any]) -> Any:
            assert sidecar.stdin and sidecar.stdout
            sidecar.stdin.write(json.dumps({"method": method, "params": params}).encode() + b"\n")
            sidecar.stdin.flush()
            return json.loads(sidecar.stdout.readline())["result"]

        send("resume", {})
        with Continuum(home=home) as continuum:
            compare("Through the sidecar", continuum, send)


def through_a_gateway(home: str) -> None:
    command = [*BINARY, "--home", home, "gateway", "--port", "0"]
    with (
        tempfile.NamedTemporaryFile("r") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as gateway,
    ):
        while "listening on " not in (text := Path(log.name).read_text()):
            assert gateway.poll() is None, text
        address = text.split("listening on ")[1].split()[0]
        connection = http.client.HTTPConnection(address)

        def send(method: str, params: dict[str, Any]) -> Any:
            connection.request("POST", f"/v1/{method}", json.dumps(params).encode())
            return json.load(connection.getresponse())

        try:
            compare("Through a gateway", Continuum(f"http://{address}"), send)
        finally:
            gateway.terminate()


for measure in (through_the_sidecar, through_a_gateway):
    with tempfile.TemporaryDirectory() as directory:
        measure(directory)
