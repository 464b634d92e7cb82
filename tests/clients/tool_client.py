"""The official MCP client. It makes each call in each version, and prints a line for each.

    tool_client.py URL|stdio VERSION,...|all TOOL=ARGUMENTS...

VERSION in the arguments stands for the version. The tool `list` lists the tools.
"""

import asyncio
import json
import sys
from pathlib import Path

import mcp.client.session
from mcp import Client, StdioServerParameters
from mcp.types import ElicitResult
from mcp.types.version import KNOWN_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS

server, versions, *calls = sys.argv[1:]
if server == "stdio":
    script = Path(__file__).with_name("tool_server.py")
    wrap = f"exec continuum wrap-mcp billing -- {sys.executable} {script} stdio"
    # The SDK passes on only a few variables, as it does for any user.
    server = StdioServerParameters(command="sh", args=["-c", f"echo $$ > wrapper.pid; {wrap}"])


async def answer(_context, _request):
    return ElicitResult(action="accept", content={"reason": "broken"})


async def call(client, tool, arguments):
    if tool == "list":
        return {"text": " ".join(tool.name for tool in (await client.list_tools()).tools)}
    progress = []

    async def note(*report):
        progress.append(report)

    result = await client.call_tool(tool, json.loads(arguments), progress_callback=note)
    text = "".join(result.content[0].text.split()) if tool == "refund" else result.content[0].text
    if result.is_error:
        return {"error": result.content[0].text}
    return {"text": text, "progress": len(progress)}


async def main():
    for version in KNOWN_PROTOCOL_VERSIONS if versions == "all" else versions.split(","):
        mcp.client.session.LATEST_HANDSHAKE_VERSION = version
        mode = "auto" if version in MODERN_PROTOCOL_VERSIONS else "legacy"
        async with Client(server, mode=mode, elicitation_callback=answer) as client:
            assert client.protocol_version == version
            for written in calls:
                tool, _, arguments = written.replace("VERSION", version).partition("=")
                print(json.dumps(await call(client, tool, arguments or "{}")), flush=True)


asyncio.run(main())
