"""The adapter for LangChain's tools."""

import dataclasses
import inspect
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any, ParamSpec, TypeVar

from .._calls import Call, check_key, named_arguments
from .._effects import Attempt, Errors, guard
from ._tools import FOR_A_MODEL, warn_of_no_key
from .generic import RUN_ID_FIELD, GenericAgentAdapter

P = ParamSpec("P")
R = TypeVar("R")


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
        not_performed: Errors = (),
    ) -> Callable[[Callable[P, R]], Callable[P, R]]:
        """Guards a function. Put this below LangChain's `@tool`. `key` is a template, as in `Run.effect`."""
        if key is None and key_fn is None and arguments_fn is None:
            warn_of_no_key(action_type)
        skipped = [volatile] if isinstance(volatile, str) else volatile
        handling = dataclasses.replace(
            FOR_A_MODEL, result_format=self._result_format, not_performed=not_performed
        )

        def decorate(function: Callable[P, R]) -> Callable[P, R]:
            if not inspect.isroutine(function):
                raise TypeError("`wrap_tool` takes a function, so put it below `@tool`")
            check_key(function, arguments_fn or key_fn or key, volatile)
            states = _parameters_marked(function, "InjectedState")
            call_ids = _parameters_marked(function, "InjectedToolCallId")

            def attempt_for(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Attempt:
                named = named_arguments(function, args, kwargs)
                plumbing = [name for name, value in named.items() if _is_plumbing(value)]
                call = Call.of(
                    action_type,
                    arguments_fn(*args, **kwargs) if arguments_fn else named,
                    key=key_fn(*args, **kwargs) if key_fn else None,
                    template=key,
                    volatile=[*skipped, RUN_ID_FIELD, *states, *call_ids, *plumbing],
                    scoped_to_run=scoped_to_run,
                )
                # A model writes the other arguments, and must not choose the run inside one.
                holders = [named, *(named.get(name) for name in ["state", *states])]
                return self._run(_run_id_in(holders))._attempt(call, handling)

            return guard(function, attempt_for)

        return decorate

    def checkpoint_node(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """A step that takes a checkpoint of the state's goal and counts, and passes the state on."""
        counts = {name: state.get(name) for name in ("goal", "completed_count", "total_count")}
        self.capture_state(_run_id_in([state]), counts, reason="checkpoint_node")
        return dict(state)


def _parameters_marked(function: Callable[..., object], marker: str) -> list[str]:
    """Lists the parameters that are annotated as in `Annotated[dict, InjectedState]`."""

    def is_marker(note: object) -> bool:
        # `InjectedState("user")` is one field of the state, which may well tell effects apart.
        kind = note if isinstance(note, type) else type(note)
        return kind.__name__ == marker and not getattr(note, "field", None)

    hints = typing.get_type_hints(function, include_extras=True).items()
    return [name for name, hint in hints if any(map(is_marker, getattr(hint, "__metadata__", ())))]


def _is_plumbing(value: object) -> bool:
    """Whether this is a config, a callback manager or a runtime, which LangChain makes for each call."""
    if isinstance(value, Mapping):
        return {"configurable", "callbacks"} <= value.keys()
    module = type(value).__module__
    return module.startswith("langchain_core.callbacks") or type(value).__name__ == "ToolRuntime"


def _run_id_in(holders: list[object]) -> str | None:
    from langchain_core.runnables import ensure_config

    holders = [ensure_config().get("configurable"), *holders]
    named = (holder.get(RUN_ID_FIELD) for holder in holders if isinstance(holder, Mapping))
    return next((str(run_id) for run_id in named if run_id), None)
