"""The adapter for LangChain's tools."""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, ParamSpec, TypeVar

from .._calls import Call, check_template, named_arguments
from .._effects import Attempt, guard
from ._tools import FOR_A_MODEL, warn_of_no_key
from .generic import RUN_ID_FIELD, GenericAgentAdapter

P = ParamSpec("P")
R = TypeVar("R")

# LangChain fills the parameters that have these names, with values that differ for each call.
_INJECTED = {RUN_ID_FIELD, "callbacks", "run_manager", "runtime", "tool_call_id"}


class LangChainAgentAdapter(GenericAgentAdapter):
    """A call's run is `continuum_run_id`, in its arguments, a state among them, or `configurable`."""

    _result_format = FOR_A_MODEL.result_format

    def wrap_tool(
        self,
        action_type: str,
        *,
        arguments_fn: Callable[..., Mapping[str, object]] | None = None,
        volatile: Collection[str] = (),
        scoped_to_run: bool = True,
        key: str | None = None,
        key_fn: Callable[..., str | None] | None = None,
    ) -> Callable[[Callable[P, R]], Callable[P, R]]:
        """Guards a function. Put this below LangChain's `@tool`. `key` is a template, as in `Run.effect`."""
        if key is None and key_fn is None and arguments_fn is None:
            warn_of_no_key(action_type)
        handling = dataclasses.replace(FOR_A_MODEL, result_format=self._result_format)

        def decorate(function: Callable[P, R]) -> Callable[P, R]:
            if not inspect.isroutine(function):
                raise TypeError("`wrap_tool` takes a function, so put it below `@tool`")
            check_template(None if arguments_fn else key, function)

            def attempt_for(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Attempt:
                named = named_arguments(function, args, kwargs)
                call = Call.of(
                    action_type,
                    arguments_fn(*args, **kwargs) if arguments_fn else _without_injected(named),
                    key=key_fn(*args, **kwargs) if key_fn else None,
                    template=key,
                    volatile=volatile,
                    scoped_to_run=scoped_to_run,
                )
                return self._run(_run_id_in(named))._attempt(call, handling)

            return guard(function, attempt_for)

        return decorate

    def checkpoint_node(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """A step that takes a checkpoint of the state's goal and counts, and passes the state on."""
        counts = {name: state.get(name) for name in ("goal", "completed_count", "total_count")}
        self.capture_state(_run_id_in(state), counts, reason="checkpoint_node")
        return dict(state)


def _without_injected(arguments: Mapping[str, object]) -> dict[str, object]:
    def is_config(value: object) -> bool:
        return isinstance(value, Mapping) and "configurable" in value

    pairs = arguments.items()
    return {name: value for name, value in pairs if name not in _INJECTED and not is_config(value)}


def _run_id_in(arguments: Mapping[str, object]) -> str | None:
    from langchain_core.runnables import ensure_config

    # The config comes first, because a model can write a tool's arguments.
    holders = [ensure_config().get("configurable"), arguments, *arguments.values()]
    named = (holder.get(RUN_ID_FIELD) for holder in holders if isinstance(holder, Mapping))
    return next((str(run_id) for run_id in named if run_id), None)
