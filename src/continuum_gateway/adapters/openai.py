"""The adapter for the OpenAI Agents SDK."""

import asyncio
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from .._calls import Call, check_key, named_arguments
from .._effects import Attempt, Errors, guard
from .._errors import ContinuumError
from ._tools import FOR_A_MODEL, warn_of_no_key
from .generic import RUN_ID_FIELD, GenericAgentAdapter

if TYPE_CHECKING:
    from agents import FunctionTool, RunHooks


@dataclass
class ContinuumContext:
    """Give this to `Runner.run` as its `context`. Any context with `continuum_run_id` will do."""

    continuum_run_id: str
    goal: str = ""
    metadata: dict[str, Any] | None = None


def _field(context: object, name: str) -> Any:
    return context.get(name) if isinstance(context, Mapping) else getattr(context, name, None)


class OpenAIAgentAdapter(GenericAgentAdapter):
    def wrap_function_tool(
        self,
        action_type: str,
        *,
        volatile: Collection[str] = (),
        scoped_to_run: bool = True,
        name_override: str | None = None,
        description_override: str | None = None,
        key: str | None = None,
        key_fn: Callable[..., str | None] | None = None,
        not_performed: Errors = (),
    ) -> Callable[[Callable[..., object]], "FunctionTool"]:
        """Takes the place of `@function_tool`. A first parameter `ctx` names the run, and is no part of the key."""
        from agents import RunContextWrapper, default_tool_error_function, function_tool

        if key is None and key_fn is None:
            warn_of_no_key(action_type)

        handling = replace(FOR_A_MODEL, not_performed=not_performed)

        def tell_model(context: RunContextWrapper[Any], error: Exception) -> str:
            """The SDK hides every error's text, and a model that is not told why would try again."""
            is_ours = isinstance(error, ContinuumError)
            return str(error) if is_ours else default_tool_error_function(context, error)

        def decorate(function: Callable[..., object]) -> "FunctionTool":
            check_key(function, key_fn or key, volatile)

            def attempt_for(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Attempt:
                named = named_arguments(function, args, kwargs)
                run_id = None
                if args and isinstance(args[0], RunContextWrapper):
                    run_id = _field(args[0].context, RUN_ID_FIELD)
                    del named[next(iter(named))]
                call = Call.of(
                    action_type,
                    named,
                    key=key_fn(*args, **kwargs) if key_fn else None,
                    template=key,
                    volatile=volatile,
                    scoped_to_run=scoped_to_run,
                )
                return self._run(run_id)._attempt(call, handling)

            guarded = guard(function, attempt_for)
            # The SDK tells the context from the model's arguments by its annotation alone.
            if next(iter(inspect.signature(function).parameters), None) == "ctx":
                guarded.__annotations__ = guarded.__annotations__ | {"ctx": RunContextWrapper}
            return function_tool(
                guarded,
                name_override=name_override,
                description_override=description_override,
                failure_error_function=tell_model,
            )

        return decorate

    def create_run_hooks(
        self, *, checkpoint_on_agent_end: bool = True, checkpoint_on_tool_end: bool = False
    ) -> "RunHooks[Any]":
        """Returns hooks that checkpoint the context's `goal`, and the counts in its `metadata`."""
        from agents import RunContextWrapper, RunHooks

        async def checkpoint(wrapper: RunContextWrapper[Any], reason: str) -> None:
            metadata = _field(wrapper.context, "metadata")
            state = {name: _field(metadata, name) for name in ("completed_count", "total_count")}
            state["goal"] = _field(wrapper.context, "goal")
            run_id = _field(wrapper.context, RUN_ID_FIELD)
            await asyncio.to_thread(self.capture_state, run_id, state, reason=reason)

        class Hooks(RunHooks[Any]):
            async def on_agent_end(
                self, context: RunContextWrapper[Any], agent: object, output: object
            ) -> None:
                if checkpoint_on_agent_end:
                    await checkpoint(context, "the agent has ended")

            async def on_tool_end(
                self, context: RunContextWrapper[Any], agent: object, tool: object, result: object
            ) -> None:
                if checkpoint_on_tool_end:
                    await checkpoint(context, "a tool has ended")

        return Hooks()
