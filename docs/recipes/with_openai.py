"""A tool loop on the openai SDK, with streamed chat completions."""

import json
import sys
from collections.abc import Callable

from messaging import post_message, send_email
from openai import OpenAI
from openai.types.chat import ChatCompletionFunctionToolParam, ChatCompletionMessageParam


def describe(name: str, description: str, *fields: str) -> ChatCompletionFunctionToolParam:
    properties = {field: {"type": "string"} for field in fields}
    schema: dict[str, object] = {"type": "object", "properties": properties, "required": fields}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": schema},
    }


functions: dict[str, Callable[..., str]] = {"send_email": send_email, "post_message": post_message}
tools = [
    describe("send_email", "Send an email.", "to", "subject", "body"),
    describe("post_message", "Post a message in a chat channel.", "channel", "text"),
]
client = OpenAI()
messages: list[ChatCompletionMessageParam] = [{"role": "user", "content": sys.argv[1]}]

while True:
    with client.chat.completions.stream(
        model="gpt-5", messages=messages, tools=tools, stream_options={"include_usage": True}
    ) as stream:
        reply = stream.get_final_completion().choices[0].message
    if not reply.tool_calls:
        print(reply.content)
        break
    for call in reply.tool_calls:
        name, arguments = call.function.name, call.function.arguments
        result = functions[name](**json.loads(arguments))
        messages.append(
            {
                "role": "assistant",
                "tool_calls": [
                    {
                        "id": call.id,
                        "type": "function",
                        "function": {"name": name, "arguments": arguments},
                    }
                ],
            }
        )
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
