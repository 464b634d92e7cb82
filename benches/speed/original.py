"""original.py PORT COUNT: claims and sends COUNT effects through the Python CONTINUUM.

It prints the seconds that took. The upstream is at https://localhost:PORT.
"""

import http.client
import json
import socket
import subprocess
import sys
import time
from pathlib import Path

from continuum import ActionLedger, SQLiteStorage

# Its gateway dials only the default port.
CLI = """
import http.client, sys
http.client.HTTPSConnection.default_port = int(sys.argv.pop(1))
from continuum.cli import main
sys.exit(main())
"""
ROUTE = {
    "host": "localhost",
    "methods": ["POST"],
    "prefix": "/v1/invoices",
    "action_type": "invoice",
    "key_template": "invoice:{order}",
}


def connect(port: int) -> http.client.HTTPConnection:
    give_up_at = time.monotonic() + 60
    while True:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        try:
            connection.connect()
            return connection
        except ConnectionRefusedError:
            if time.monotonic() > give_up_at:
                raise
            time.sleep(0.05)


def measure(connection: http.client.HTTPConnection, count: int) -> float:
    ledger = ActionLedger(SQLiteStorage("original.db"), "work")
    began = time.perf_counter()
    for order in range(count):
        assert ledger.claim("invoice", {"order": order}, key=f"invoice:{order}").fresh
        body = json.dumps({"order": order, "amount": 1999, "currency": "usd"})
        connection.request("POST", "/v1/invoices", body, {"Host": "localhost"})
        response = connection.getresponse()
        text = response.read()
        assert response.status == 200 and json.loads(text)["paid"], text
    return time.perf_counter() - began


def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    cli = [sys.executable, "-c", CLI, sys.argv[1], "--db", "original.db"]
    Path("original.json").write_text(json.dumps({"upstreams": [ROUTE]}))
    subprocess.run([*cli, "start", "work", "--goal", "speed"], check=True, stdout=sys.stderr)
    flags = ["--port", str(port), "--run-id", "work", "--config", "original.json"]
    with subprocess.Popen([*cli, "gateway", *flags], stdout=sys.stderr) as gateway:
        try:
            print(measure(connect(port), int(sys.argv[2])))
        finally:
            gateway.terminate()


main()
