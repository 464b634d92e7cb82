"""The adapter for an agent with no framework, on which the others build."""

import functools
import os
import uuid
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

from .._binary import StrPath
from .._calls import Call
from .._client import Continuum, Resumption, Run
from .._effects import Handling, Verdict, guard
from .._errors import NoRun, UnknownSideEffect
from .._json import Reply, canonical, to_json
from .._results import RESULT_ENVELOPE_KEY

__all__ = ["RESULT_ENVELOPE_KEY", "RUN_ID_FIELD", "GenericAgentAdapter"]

R = TypeVar("R")
# The field of a state, a context or a call that names its run.
RUN_ID_FIELD = "continuum_run_id"


class GenericAgentAdapter:
    """With `auto_file`, each checkpoint counts that file's `## ` headings as the work completed."""

    def __init__(
        self, storage: Continuum, *, auto_file: StrPath | None = None, auto_total: int | None = None
    ) -> None:
        self.storage = storage
        self.auto_file = auto_file
        self.auto_total = auto_total
        self._open_run = functools.lru_cache(maxsize=1024)(storage.run)

    def _run(self, run_id: str | None) -> Run:
        """A call with no run is refused, and never goes ahead unguarded."""
        run_id = run_id or os.environ.get("CONTINUUM_RUN")
        if not run_id:
            raise NoRun(f"this call names no run; give it `{RUN_ID_FIELD}`, or set CONTINUUM_RUN")
        return self._open_run(run_id)

    def start_run(
        self, goal: str, *, run_id: str | None = None, metadata: Mapping[str, object] | None = None
    ) -> Run:
        """Returns the run. One with no name gets a random one, which a restart will not find."""
        run_id = run_id or os.environ.get("CONTINUUM_RUN") or f"run_{uuid.uuid4().hex}"
        run = self.storage.run(run_id, goal=goal)
        if metadata:
            run.record("evidence", "metadata", summary=canonical(to_json(metadata)))
        return run

    def capture_state(
        self,
        run_id: str | None,
        state: Mapping[str, Any],
        *,
        environment: Mapping[str, str] | None = None,
        reason: str = "",
    ) -> Reply:
        """Records the state's `goal`, `completed_count`, `total_count` and `facts`, and takes a checkpoint."""
        run = self._run(run_id)
        completed, total = state.get("completed_count"), state.get("total_count")
        if self.auto_file is not None:
            completed, total = _count_sections(Path(self.auto_file)), self.auto_total
        facts = list(state.get("facts", ()))
        # Recording the same thing again would undo a person's confirmation of it.
        known = run.state()
        if state.get("goal") not in (None, "", (known["goal"] or {}).get("description")):
            facts.append({"type": "goal", "goal": state["goal"]})
        counted = known["progress"]
        is_same = completed == counted["completed"] and total in (None, counted["total"])
        if completed is not None and not is_same:
            facts.append({"type": "progress", "completed": completed, "total": total})
        if facts:
            run.call("record", facts=facts)
        return run.checkpoint(reason, env=environment)

    def restore_state(self, run_id: str) -> Reply:
        return self._run(run_id).state()

    def resume(
        self,
        run_id: str,
        *,
        current_environment: Mapping[str, str] | None = None,
        expected_model: str | None = None,
    ) -> Resumption:
        return self._run(run_id).resume(env=current_environment, model=expected_model)

    def intercept_action(
        self,
        run_id: str | None,
        action_type: str,
        action_fn: Callable[[], R],
        arguments: Mapping[str, object] | None = None,
        *,
        volatile: Collection[str] = (),
        scoped_to_run: bool = True,
        on_unknown: Callable[[UnknownSideEffect], Verdict | None] | None = None,
        key: str | None = None,
        dep_scope: str | None = None,
    ) -> R:
        """Calls `action_fn` unless the effect has happened. If it is an `async def`, or a partial of
        one, await the result.

        `dep_scope` is accepted and has no effect.
        """
        if key is None and arguments is None:
            raise TypeError("give a `key` or `arguments`, or every call of this type is one effect")
        call = Call.of(
            action_type, arguments or {}, key=key, volatile=volatile, scoped_to_run=scoped_to_run
        )
        attempt = self._run(run_id)._attempt(call, Handling(on_unknown=on_unknown))
        return guard(action_fn, lambda *_: attempt)()


def _count_sections(path: Path) -> int:
    lines = path.read_text("utf-8-sig").splitlines() if path.exists() else []
    return sum(line.startswith("## ") for line in lines)
