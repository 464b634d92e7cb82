"""`Continuum`, which reaches the ledger, and `Run`, which has the calls about one run."""

import inspect
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar

from ._binary import Launcher, StrPath
from ._calls import Call, check_key, named_arguments
from ._effects import Attempt, Errors, Handling, Verdict, guard, refusal_of
from ._errors import BadRequest, NoRun, Unavailable, UnknownSideEffect
from ._json import Json, Reply, to_json
from ._results import ResultFormat
from ._routing import Routing, route
from ._transport import Gateway, Sidecar, Transport

P = ParamSpec("P")
R = TypeVar("R")


class Continuum:
    """A connection to the ledger, which threads, tasks and forked processes may share.

    It uses the gateway at `url` or `CONTINUUM_URL`. With neither, it starts the binary on the
    nearest `.continuum` directory or on `home`, and creates a ledger there if there is none.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        home: StrPath | None = None,
        db: StrPath | None = None,
        binary: StrPath | None = None,
    ) -> None:
        self._launcher = Launcher(binary, home, db)
        url = url or os.environ.get("CONTINUUM_URL")
        self._transport: Transport = Gateway(url) if url else Sidecar(self._launcher)

    def run(self, run_id: str | None = None, *, goal: str | None = None) -> "Run":
        """Returns the run, which is started if it is new. Keep its name the same after a restart."""
        run_id = run_id or os.environ.get("CONTINUUM_RUN")
        if not run_id:
            raise NoRun("name the run, or set CONTINUUM_RUN as `continuum exec` does")
        started = self._transport.call("start_run", {"run_id": run_id, "goal": goal})
        return Run(self._transport, started["run_id"])

    def route_clients(self, run_id: str | None = None, *, durable: bool = False) -> Routing:
        """Points this process's HTTP clients at a gateway, which is started if there is none.

        Call this before creating any client, since one that exists keeps its own settings.
        """
        gateway = self._transport if isinstance(self._transport, Gateway) else None
        return route(gateway, self._launcher, run_id, durable)

    def close(self) -> None:
        """Ends the binary, if this started one. A later call starts it again."""
        self._transport.close()

    def __enter__(self) -> "Continuum":  # noqa: PYI034
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass(frozen=True)
class Resumption:
    """Whether a run may continue. `details` is the whole reply of the call `resume`."""

    mode: str
    safe: bool
    rationale: list[str]
    details: Reply = field(repr=False)

    def __bool__(self) -> bool:
        return self.safe


@dataclass(frozen=True)
class Advisory:
    """A watcher's note that the run seems to be going wrong. `message` is fit to give to a model."""

    id: int
    category: str
    severity: str
    message: str
    evidence: list[int]
    receipt: int


class Run:
    """One piece of an agent's work. `Continuum.run` makes one."""

    def __init__(self, transport: Transport, run_id: str) -> None:
        self._transport = transport
        self.id = run_id

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    def effect(
        self,
        action_type: str,
        *,
        key: str | Callable[..., object] | None = None,
        volatile: Collection[str] = (),
        scoped_to_run: bool = True,
        not_performed: Errors = (),
        on_unknown: Callable[[UnknownSideEffect], Verdict | None] | None = None,
        receipt: Callable[[Any], object] | None = None,
        decode: Callable[[Any], object] | None = None,
    ) -> Callable[[Callable[P, R]], Callable[P, R]]:
        """Makes a plain or an async function run at most once for each key.

        A repeat returns the first result. If the first call raised or was killed, a repeat raises
        `UnknownSideEffect`.

        Args:
            action_type: A name for this kind of effect.
            key: A template over the arguments, such as `"{order.id}"`, or a function of them. With
                none, all the arguments make the key. Keys are logged in clear text.
            volatile: Arguments that are no part of that default key.
            scoped_to_run: Whether the effect happens once in each run, or once in all.
            not_performed: Exceptions which prove that nothing happened, and so allow a retry.
            on_unknown: Looks at the other system when an earlier call is in doubt. If that call
                may still be running in another process, finding nothing proves nothing.
            receipt: Reads the other system's id for the effect from the result.
            decode: Rebuilds a result from its JSON form, as `Receipt.model_validate` would.
        """
        if not isinstance(action_type, str):
            raise TypeError('name the effect, as in @run.effect("pay", key="{order}")')
        template = key if isinstance(key, str) else None

        def decorate(function: Callable[P, R]) -> Callable[P, R]:
            check_key(function, key, volatile)
            returns_nothing = inspect.signature(function).return_annotation in (None, "None")
            handling = Handling(
                ResultFormat(decode=decode),
                not_performed,
                receipt,
                on_unknown,
                on_lost_result=(lambda _: None) if returns_nothing else None,
            )

            def attempt_for(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Attempt:
                call = Call.of(
                    action_type,
                    named_arguments(function, args, kwargs),
                    key=key(*args, **kwargs) if callable(key) else None,
                    template=template,
                    volatile=volatile,
                    scoped_to_run=scoped_to_run,
                )
                return self._attempt(call, handling)

            return guard(function, attempt_for)

        return decorate

    def _attempt(self, call: Call, handling: Handling) -> Attempt:
        return Attempt(self._transport, self.id, call, handling)

    def claim(self, action_type: str, key: str, *, expect: Mapping[str, Json] | None = None) -> str:
        """Claims the key of a route that has `claim = "required"`, and returns the action's id."""
        claim = self.call("intercept_action", action_type=action_type, key=key, expect=expect)
        if not claim["proceed"]:
            raise refusal_of(claim)
        return str(claim["action_id"])

    def actions(self, status: str | None = None) -> Iterator[Reply]:
        """Lists the run's actions, oldest first."""
        after = 0
        while after is not None:
            page = self.call("list_actions", status=status, after=after)
            yield from page["actions"]
            after = page["next_after"]

    def record(self, kind: str, id: str | None = None, /, **fields: object) -> Reply:
        """Records a fact, as in `record("evidence", "e1", summary="Invoice 7 is unpaid")`."""
        named = {} if id is None else {"id": id}
        return self.call("record", facts=[{"type": kind, **named, **fields}])

    def progress(self, completed: int, total: int | None = None, *, failed: int = 0) -> Reply:
        return self.call("record_progress", completed=completed, total=total, failed=failed)

    def checkpoint(self, reason: str = "", *, env: Mapping[str, str] | None = None) -> Reply:
        """Takes a checkpoint. `env` has the versions of what the work depends on."""
        return self.call("checkpoint", reason=reason, env=env)

    def state(self) -> Reply:
        """Returns the result of all the run's facts."""
        state: Reply = self.call("inspect")["state"]
        return state

    def resume(
        self, *, env: Mapping[str, str] | None = None, model: str | None = None
    ) -> Resumption:
        """Asks whether the run may continue, given the present versions and model."""
        reply = self.call("resume", env=env, expected_model=model)
        return Resumption(reply["mode"], reply["safe"], reply["rationale"], reply)

    def propose_plan(self, goal: str, steps: Sequence[Mapping[str, object]]) -> Reply:
        """Proposes a plan for an operator to certify. Raises `BadRequest` with all its faults."""
        reply = self.call("propose_plan", goal=goal, steps=list(steps))
        if not reply["proposed"]:
            faults = [f"{fault['cause']}; {fault['fix']}" for fault in reply["faults"]]
            raise BadRequest("\n".join(faults), "bad_request")
        return reply

    def plan(self) -> Reply | None:
        """Returns the certified plan with the state of each step, if the run has one."""
        plan: Reply | None = self.call("plan_status")["plan"]
        return plan

    def ready(self) -> list[str]:
        """Returns the ids of the certified plan's steps that can be worked on now."""
        return list(self.call("plan_status")["ready"])

    def submit(self, step: str) -> None:
        """Reports that a step's work is ready for its acceptance, which only an operator runs."""
        self.record("step", step, status="done")

    def advice(self, *, finished: bool = False) -> Advisory | None:
        """Takes the most severe advisory that waits, which is given only once.

        With `finished`, the watcher also looks for what is left undone. If nothing waits and the
        watcher has failed, this raises `Unavailable`, so None always means that it found nothing.
        """
        reply = self.call("take_advice", finished=finished)
        if taken := reply["advisory"]:
            return Advisory(**{name: taken[name] for name in Advisory.__dataclass_fields__})
        if reply["watcher_failed"]:
            message = "the run's watcher has failed or is behind; `continuum advice` says which"
            raise Unavailable(message, "store_unavailable")
        return None

    def call(self, method: str, /, **params: object) -> Reply:
        """Makes any call of the agent API about this run."""
        converted = {name: to_json(value) for name, value in params.items()}
        return self._transport.call(method, {"run_id": self.id, **converted})
