"""An agent on the OpenAI Agents SDK, with the Responses API streamed."""

import asyncio
import sys

from agents import Agent, RunConfig, Runner, function_tool
from messaging import post_message, send_email

agent = Agent(
    name="assistant",
    model="gpt-5",
    tools=[function_tool(send_email), function_tool(post_message)],
)


async def main() -> None:
    result = Runner.run_streamed(agent, sys.argv[1], run_config=RunConfig(tracing_disabled=True))
    async for event in result.stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            print(event.data.delta, end="", flush=True)
    print()


asyncio.run(main())
