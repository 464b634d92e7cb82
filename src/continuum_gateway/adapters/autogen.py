"""The adapter for AutoGen."""

from typing import TYPE_CHECKING, Any, TypeVar

from .._client import Continuum
from ._tools import KeyFunction, ToolGuard

if TYPE_CHECKING:
    from autogen_core import CancellationToken
    from autogen_core.tools import BaseTool
    from pydantic import BaseModel

T = TypeVar("T", bound="BaseTool[Any, Any]")


def wrap_autogen_tool(
    tool: T, storage: Continuum, run_id: str | None = None, *, key_fn: KeyFunction | None = None
) -> T:
    """Guards a tool, such as a `FunctionTool`, in place, and returns it."""
    if not hasattr(tool, "run_json") or hasattr(tool, "run_stream"):
        raise TypeError("this takes an AutoGen tool that does not stream, such as a FunctionTool")
    tools = ToolGuard(storage, run_id, key_fn, tool.name)
    # A tool that is wrapped again loses its earlier guard, for which the new one would wait.
    vars(tool).pop("run", None)
    unguarded = tool.run

    # `run` gets validated arguments, so a model's malformed call leaves nothing in doubt.
    async def run(args: "BaseModel", cancellation_token: "CancellationToken") -> object:
        attempt = tools.attempt(tool.name, dict(args))
        return await attempt.perform_async(lambda: unguarded(args, cancellation_token))

    vars(tool)["run"] = run
    return tool
