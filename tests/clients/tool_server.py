"""A billing server on the official MCP SDK, over json, sse, resumable or stdio.

Each effect is a line in effects.log. A refund does not return while a file hold-ORDER exists.
"""

import socket
import sys
from pathlib import Path
from typing import Annotated

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.server.streamable_http import EventMessage, EventStore
from mcp.types import ToolAnnotations
from pydantic import BaseModel

server = MCPServer("billing", log_level="ERROR")
LOG = Path("effects.log")


def perform(effect):
    with LOG.open("a") as log:
        print(effect, file=log)
    return len(LOG.read_text().splitlines())


@server.tool()
async def refund(order: str, amount: int, ctx: Context) -> dict[str, str]:
    """Refunds an order."""
    number = perform(f"refund {order}")
    await ctx.report_progress(1, 2)
    if sys.argv[1] == "resumable":
        await ctx.close_sse_stream()
    while Path(f"hold-{order}").exists():
        await anyio.sleep(0.02)
    return {"id": f"re_{number}"}


@server.tool()
def recall(id: str, amount: int) -> dict[str, str]:
    """Takes a refund back."""
    return {"id": f"rc_{perform(f'recall {id} {amount}')}"}


class Reason(BaseModel):
    reason: str


def ask_why():
    return Elicit("Why?", Reason)


@server.tool()
def cancel(order: str, why: Annotated[Reason, Resolve(ask_why)]) -> str:
    """Asks the user for a reason first."""
    perform(f"cancel {order} {why.reason}")
    return "cancelled"


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def lookup(order: str) -> int:
    return LOG.read_text().count(order) if LOG.exists() else 0


@server.tool()
def wipe() -> str:
    perform("wipe")
    return "wiped"


class Events(EventStore):
    def __init__(self):
        self.events = []

    async def store_event(self, stream_id, message):
        self.events.append((stream_id, message))
        return str(len(self.events) - 1)

    async def replay_events_after(self, last_event_id, send_callback):
        stream = self.events[int(last_event_id)][0]
        for number, (own, message) in enumerate(self.events):
            if number > int(last_event_id) and own == stream and message is not None:
                await send_callback(EventMessage(message, str(number)))
        return stream


if sys.argv[1] == "stdio":
    server.run()
else:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    app = server.streamable_http_app(
        json_response=sys.argv[1] == "json",
        event_store=Events() if sys.argv[1] == "resumable" else None,
    )
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
