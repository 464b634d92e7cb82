"""A model that never says the same thing twice, in the wire formats of OpenAI and Anthropic.

The model emails Ada, emails Bob, posts in a chat channel, and then answers with the results of the
three tool calls. It reads its place in that task from the conversation and remembers nothing, but
every reply has new wording and new ids, as a real model's would.
"""

import itertools
import json
import time
import uuid
from dataclasses import dataclass

OPENINGS = ["Just so you know,", "A quick note:", "Good news:", "For your records,", "Heads up:"]
drafts = itertools.count(1)


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def reword(text):
    draft = next(drafts)
    return f"{OPENINGS[draft % len(OPENINGS)]} {text} (draft {draft})"


def pieces(text):
    """Splits text into the deltas of a stream."""
    return [text[start : start + 8] for start in range(0, len(text), 8)]


@dataclass
class Decision:
    """A call to `tool` with the JSON arguments in `text`, or the answer if there is no tool."""

    tool: str | None
    text: str
    input_tokens: int

    @property
    def output_tokens(self):
        return len(self.text) // 4


def decide(request, tool_results):
    tokens = len(json.dumps(request)) // 4
    has_failed = not all(result.startswith("Sent") for result in tool_results)
    if has_failed or len(tool_results) >= 3:
        return Decision(None, reword("; ".join(tool_results)), tokens)
    if len(tool_results) == 2:
        message = {"channel": "#billing", "text": reword("both invoices have gone out.")}
        return Decision("post_message", json.dumps(message), tokens)
    email = {
        "to": ["ada@example.com", "bob@example.com"][len(tool_results)],
        "subject": reword("your invoice"),
        "body": reword("your invoice for December is ready."),
    }
    return Decision("send_email", json.dumps(email), tokens)


def text_of(content):
    """Returns the text of a tool's result, which is a string or a list of blocks."""
    return content if isinstance(content, str) else "".join(block["text"] for block in content)


def named_event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


class ChatCompletions:
    @staticmethod
    def tool_results(request):
        messages = request["messages"]
        return [text_of(message["content"]) for message in messages if message["role"] == "tool"]

    @staticmethod
    def reply(request, decision):
        message = {"role": "assistant", "content": decision.text}
        if decision.tool:
            function = {"name": decision.tool, "arguments": decision.text}
            call = {"id": new_id("call"), "type": "function", "function": function}
            message = {"role": "assistant", "content": None, "tool_calls": [call]}
        reason = "tool_calls" if decision.tool else "stop"
        return {
            "id": new_id("chatcmpl"),
            "object": "chat.completion",
            "created": int(time.time()),
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {
                "prompt_tokens": decision.input_tokens,
                "completion_tokens": decision.output_tokens,
                "total_tokens": decision.input_tokens + decision.output_tokens,
            },
        }

    @staticmethod
    def events(request, reply, decision):
        def chunk(choices, usage=None):
            fields = {"object": "chat.completion.chunk", "choices": choices, "usage": usage}
            return f"data: {json.dumps(reply | fields)}\n\n"

        def delta(fields, reason=None):
            return chunk([{"index": 0, "delta": fields, "finish_reason": reason}])

        choice = reply["choices"][0]
        if decision.tool:
            function = {"name": decision.tool, "arguments": ""}
            call = choice["message"]["tool_calls"][0] | {"index": 0, "function": function}
            yield delta({"role": "assistant", "content": None, "tool_calls": [call]})
            for piece in pieces(decision.text):
                yield delta({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]})
        else:
            yield delta({"role": "assistant", "content": ""})
            for piece in pieces(decision.text):
                yield delta({"content": piece})
        yield delta({}, choice["finish_reason"])
        if request.get("stream_options", {}).get("include_usage"):
            yield chunk([], reply["usage"])
        yield "data: [DONE]\n\n"


class Responses:
    @staticmethod
    def tool_results(request):
        items = [] if isinstance(request["input"], str) else request["input"]
        outputs = [item for item in items if item.get("type") == "function_call_output"]
        return [text_of(item["output"]) for item in outputs]

    @staticmethod
    def reply(request, decision):
        if decision.tool:
            item = {
                "type": "function_call",
                "id": new_id("fc"),
                "call_id": new_id("call"),
                "name": decision.tool,
                "arguments": decision.text,
            }
        else:
            part = {"type": "output_text", "text": decision.text, "annotations": []}
            item = {"type": "message", "id": new_id("msg"), "role": "assistant", "content": [part]}
        return {
            "id": new_id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "model": request["model"],
            "status": "completed",
            "error": None,
            "output": [item | {"status": "completed"}],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": request.get("tools", []),
            "usage": {
                "input_tokens": decision.input_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": decision.output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": decision.input_tokens + decision.output_tokens,
            },
        }

    @staticmethod
    def events(_request, reply, decision):
        numbers = itertools.count()

        def event(kind, **fields):
            return named_event(f"response.{kind}", sequence_number=next(numbers), **fields)

        item = reply["output"][0]
        place = {"item_id": item["id"], "output_index": 0}
        empty = {"status": "in_progress"} | (
            {"arguments": ""} if decision.tool else {"content": []}
        )
        begun = reply | {"status": "in_progress", "output": [], "usage": None}
        yield event("created", response=begun)
        yield event("output_item.added", output_index=0, item=item | empty)
        if decision.tool:
            for piece in pieces(decision.text):
                yield event("function_call_arguments.delta", delta=piece, **place)
            yield event("function_call_arguments.done", arguments=decision.text, **place)
        else:
            part = item["content"][0]
            place["content_index"] = 0
            yield event("content_part.added", part=part | {"text": ""}, **place)
            for piece in pieces(decision.text):
                yield event("output_text.delta", delta=piece, logprobs=[], **place)
            yield event("output_text.done", text=decision.text, logprobs=[], **place)
            yield event("content_part.done", part=part, **place)
        yield event("output_item.done", output_index=0, item=item)
        yield event("completed", response=reply)


class Messages:
    @staticmethod
    def tool_results(request):
        contents = [message["content"] for message in request["messages"]]
        blocks = [block for content in contents if isinstance(content, list) for block in content]
        return [text_of(block["content"]) for block in blocks if block["type"] == "tool_result"]

    @staticmethod
    def reply(request, decision):
        block = {"type": "text", "text": decision.text}
        if decision.tool:
            block = {
                "type": "tool_use",
                "id": new_id("toolu"),
                "name": decision.tool,
                "input": json.loads(decision.text),
            }
        return {
            "id": new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": [block],
            "stop_reason": "tool_use" if decision.tool else "end_turn",
            "stop_sequence": None,
            "usage": {
                "input_tokens": decision.input_tokens,
                "output_tokens": decision.output_tokens,
            },
        }

    @staticmethod
    def events(_request, reply, decision):
        usage = reply["usage"] | {"output_tokens": 1}
        begun = reply | {"content": [], "stop_reason": None, "usage": usage}
        empty = reply["content"][0] | ({"input": {}} if decision.tool else {"text": ""})
        yield named_event("message_start", message=begun)
        yield named_event("content_block_start", index=0, content_block=empty)
        yield named_event("ping")
        for piece in pieces(decision.text):
            delta = {"type": "text_delta", "text": piece}
            if decision.tool:
                delta = {"type": "input_json_delta", "partial_json": piece}
            yield named_event("content_block_delta", index=0, delta=delta)
        yield named_event("content_block_stop", index=0)
        yield named_event(
            "message_delta",
            delta={"stop_reason": reply["stop_reason"], "stop_sequence": None},
            usage={"output_tokens": decision.output_tokens},
        )
        yield named_event("message_stop")


APIS = {
    "/v1/chat/completions": ChatCompletions,
    "/v1/responses": Responses,
    "/v1/messages": Messages,
}
