"""The adapter for Pydantic AI."""

import dataclasses
from collections.abc import Awaitable, Callable, Collection
from typing import TYPE_CHECKING, Any

from .._client import Continuum
from ._tools import FOR_A_MODEL, KeyFunction, ToolGuard

if TYPE_CHECKING:
    from pydantic_ai.capabilities import AbstractCapability


def wrap_pydantic_ai_hooks(
    storage: Continuum,
    run_id: str | None = None,
    *,
    key_fn: KeyFunction | None = None,
    action_types: Collection[str] | None = None,
) -> "AbstractCapability[Any]":
    """Returns a capability for `Agent(capabilities=[...])` that guards the tools in `action_types`, or all."""
    from pydantic_ai import ApprovalRequired, RunContext
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.messages import ToolCallPart
    from pydantic_ai.tools import ToolDefinition

    tools = ToolGuard(storage, run_id, key_fn, "wrap_pydantic_ai_hooks")
    # A tool asks for approval before it acts. `ModelRetry` proves nothing, so it leaves a doubt.
    handling = dataclasses.replace(FOR_A_MODEL, not_performed=ApprovalRequired)

    class GuardedTools(AbstractCapability[Any]):
        async def wrap_tool_execute(
            self,
            ctx: RunContext[Any],
            *,
            call: ToolCallPart,
            tool_def: ToolDefinition,
            args: dict[str, Any],
            handler: Callable[[dict[str, Any]], Awaitable[Any]],
        ) -> Any:
            if action_types is not None and call.tool_name not in action_types:
                return await handler(args)
            attempt = tools.attempt(call.tool_name, args, handling)
            return await attempt.perform_async(lambda: handler(args))

    return GuardedTools()
