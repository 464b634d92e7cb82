"""A tool loop on the anthropic SDK, with streamed messages."""

import sys
from collections.abc import Callable

from anthropic import Anthropic, beta_tool
from anthropic.types.beta import BetaMessageParam, BetaToolResultBlockParam
from messaging import post_message, send_email

functions: list[Callable[..., str]] = [send_email, post_message]
tools = {function.__name__: beta_tool(function) for function in functions}
client = Anthropic()
messages: list[BetaMessageParam] = [{"role": "user", "content": sys.argv[1]}]

while True:
    with client.beta.messages.stream(
        model="claude-sonnet-4-6",
        max_tokens=1024,
        tools=[tool.to_dict() for tool in tools.values()],
        messages=messages,
    ) as stream:
        for text in stream.text_stream:
            print(text, end="", flush=True)
        reply = stream.get_final_message()
    results: list[BetaToolResultBlockParam] = [
        {"type": "tool_result", "tool_use_id": use.id, "content": tools[use.name].call(use.input)}
        for use in reply.content
        if use.type == "tool_use"
    ]
    if not results:
        print()
        break
    messages.append({"role": "assistant", "content": reply.content})
    messages.append({"role": "user", "content": results})
