"""Claims over MCP, kills the server, sends with curl, and prints the receipt that a new one gives."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters
from mcp.types import Implementation

proxy, url = sys.argv[1:]
SERVER = StdioServerParameters(
    command="sh",
    args=["-c", "echo $$ > server.pid; exec continuum-mcp"],
    env={**os.environ, "CONTINUUM_MCP_MUTATING_CLIENTS": "billing"},
)


async def call(client, tool, **arguments):
    result = await client.call_tool(f"continuum_{tool}", {"run_id": "r", **arguments})
    assert not result.is_error, result
    return json.loads(result.content[0].text)


def curl(order):
    command = ["curl", "-sS", "--proxy", proxy, url, "-d", f"order={order}"]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


async def main(order, mode):
    info = Implementation(name="billing", version="1")
    claim = {"action_type": "charge", "key": f"charge:{order}"}
    async with Client(SERVER, client_info=info, mode=mode) as client:
        assert len((await client.list_tools()).tools) == 15
        await call(client, "record_progress", completed=0, goal="Charge the orders")
        assert (await call(client, "take_advice"))["advisory"] is None
        assert curl(order)["code"] == "claim_required"
        assert (await call(client, "intercept_action", **claim))["proceed"]
        os.kill(int(Path("server.pid").read_text()), signal.SIGKILL)
    sent = curl(order)
    async with Client(SERVER, client_info=info, mode=mode) as client:
        again = await call(client, "intercept_action", **claim)
        assert not again["proceed"] and curl(order) == sent
        print(again["external_id"])


# With the handshake of older protocol versions, and with whatever the client prefers.
asyncio.run(main(1, "legacy"))
asyncio.run(main(2, "auto"))
