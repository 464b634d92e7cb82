"""The Python CONTINUUM's `replayguard`, for steps that a framework runs again when it resumes."""

import enum
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from ._calls import Call
from ._client import Continuum
from ._effects import Attempt, Errors, Handling, guard, is_async
from ._errors import AlreadyCompleted, InFlight, Refused, UnknownSideEffect
from ._json import Reply, canonical, to_json
from .adapters.langgraph import GRAPH_RESULTS

__all__ = [
    "GuardDecision",
    "GuardKind",
    "ReplayBlocked",
    "evaluate",
    "langgraph_protected_node",
    "protected_call",
]

P = ParamSpec("P")
R = TypeVar("R")


class GuardKind(str, enum.Enum):
    ALLOW = "allow"
    SKIP_DUPLICATE = "skip_duplicate"
    DENY_UNCLAIMED = "deny_unclaimed"
    DENY_DUPLICATE = "deny_duplicate"
    BLOCK_UNCERTAIN = "block_uncertain"
    DENY_RECLAIM = "deny_reclaim"


@dataclass(frozen=True)
class GuardDecision:
    kind: GuardKind
    reason: str
    key: str | None = None


class ReplayBlocked(Refused):
    """The call was not made. `__cause__` is the refusal."""

    def __init__(self, decision: GuardDecision, cause: Refused) -> None:
        super().__init__(decision.reason, cause.code, cause.action_id, cause.external_id)
        self.decision = decision


_KIND_OF_STATUS = {
    "started": GuardKind.ALLOW,
    "completed": GuardKind.SKIP_DUPLICATE,
    "in_flight": GuardKind.BLOCK_UNCERTAIN,
    "unknown": GuardKind.BLOCK_UNCERTAIN,
}
_KIND_OF_REFUSAL = {
    UnknownSideEffect: GuardKind.BLOCK_UNCERTAIN,
    InFlight: GuardKind.BLOCK_UNCERTAIN,
    AlreadyCompleted: GuardKind.DENY_DUPLICATE,
}


def evaluate(
    *, action_type: str, rendered_key: str, run_id: str, actions_by_key: Mapping[str, Reply]
) -> GuardDecision:
    """Classifies a key by entries of `Run.actions`, which may be stored under any names.

    This takes no claim. `allow` says only that one is open, perhaps that of a process that was
    killed while it acted, so use `protected_call` to act.
    """
    subject = f"{action_type} '{rendered_key}'"
    for action in actions_by_key.values():
        if (action["action_type"], action["key"]) == (action_type, rendered_key):
            kind = _KIND_OF_STATUS.get(action["status"], GuardKind.DENY_RECLAIM)
            return GuardDecision(kind, f"{subject} is {action['status']}", action["action_id"])
    return GuardDecision(GuardKind.DENY_UNCLAIMED, f"{subject} has no claim in '{run_id}'")


def protected_call(
    storage: Continuum,
    run_id: str | None,
    *,
    action_type: str,
    key: str,
    fn: Callable[..., R],
    args: Sequence[object] | None = None,
    kwargs: Mapping[str, object] | None = None,
) -> tuple[GuardKind, R]:
    """Calls `fn` at most once for the key. Returns `ALLOW` or `SKIP_DUPLICATE`, and the result."""
    if is_async(fn):
        raise TypeError(
            "`protected_call` takes a plain function; use `Run.effect` for an async one"
        )
    attempt = storage.run(run_id)._attempt(Call.of(action_type, {}, key=key), Handling())
    has_begun = False

    def call() -> R:
        nonlocal has_begun
        has_begun = True
        return fn(*args or (), **kwargs or {})

    try:
        value = attempt.perform(call)
    except Refused as error:
        # A refusal from inside `fn` is about another effect.
        if has_begun:
            raise
        kind = _KIND_OF_REFUSAL.get(type(error), GuardKind.DENY_RECLAIM)
        raise ReplayBlocked(GuardDecision(kind, str(error), error.action_id), error) from error
    return GuardKind.ALLOW if has_begun else GuardKind.SKIP_DUPLICATE, value


def langgraph_protected_node(
    storage: Continuum,
    run_id: str | None = None,
    *,
    action_type: str | None = None,
    key_fields: Sequence[str] | None = None,
    not_performed: Errors = (),
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Makes a node run once for each state, or for each value of the state's `key_fields`.

    Messages get new ids when a graph starts afresh, so a state that holds them needs `key_fields`.
    """
    from langchain_core.runnables import ensure_config

    run = storage.run(run_id)
    # A node that a person has confirmed has no result, and so updates nothing.
    handling = Handling(GRAPH_RESULTS, not_performed, on_lost_result=lambda _: {})

    def decorate(node: Callable[P, R]) -> Callable[P, R]:
        def attempt_for(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Attempt:
            # Two nodes may be made from one function, so a node's name is the graph's name for it.
            name = ensure_config().get("metadata", {}).get("langgraph_node", node.__name__)
            state = args[0] if args else kwargs["state"]
            if key_fields:
                fields = state if isinstance(state, Mapping) else vars(state)
                state = {field: fields[field] for field in key_fields}
            digest = hashlib.sha256(canonical(to_json(state)).encode()).hexdigest()[:16]
            call = Call(action_type or f"node.{name}", {}, f"node:{name}:{digest}")
            return run._attempt(call, handling)

        return guard(node, attempt_for)

    return decorate
