"""The life of one guarded call: claim its key, run it, and report what came of it."""

import asyncio
import contextlib
import functools
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn, ParamSpec, TypeVar, cast

from ._calls import Call
from ._errors import (
    AlreadyCompleted,
    BadRequest,
    ContinuumError,
    NotFound,
    Refused,
    ReportRefused,
    UnknownSideEffect,
    refusal,
)
from ._json import Json, Reply
from ._results import ResultFormat, log
from ._transport import Transport
from ._turns import take_turn, take_turn_async

P = ParamSpec("P")
R = TypeVar("R")
Errors = type[BaseException] | tuple[type[BaseException], ...]


@dataclass(frozen=True)
class Verdict:
    """What a look at the other system found. Never guess: a wrong `False` repeats the effect."""

    occurred: bool
    result: object = None
    external_id: str | None = None


@dataclass(frozen=True)
class Handling:
    """What to do with a call's result, its errors, and an earlier call that is in doubt."""

    result_format: ResultFormat = field(default_factory=ResultFormat)
    not_performed: Errors = ()
    receipt: Callable[[Any], object] | None = None
    on_unknown: Callable[[UnknownSideEffect], Verdict | None] | None = None
    # Gives a repeat its result when the ledger has none. Without it, the repeat raises.
    on_lost_result: Callable[[AlreadyCompleted], object] | None = None


def refusal_of(claim: Reply) -> Refused:
    """Returns the exception for a claim that may not proceed."""
    subject = f"{claim['action_type']} '{claim['key']}'"
    code, message = claim.get("reason_code"), claim.get("reason")
    if code is None and claim["status"] == "completed":
        code, message = "already_completed", f"{subject} is done, and its result is not kept"
    elif code is None and claim["status"] == "in_flight":
        code, message = "in_flight", f"{subject} is being performed; try again shortly"
    elif code is None:
        code = "outcome_unknown"
        message = (
            f"{subject} may have been performed. Do not repeat it. A person must find out, and run "
            f"`continuum resolve {claim['action_id']}` with --occurred or --not-occurred"
        )
    return refusal(code, str(message), claim["action_id"], claim["external_id"])


@dataclass(frozen=True)
class Attempt:
    """One call of a guarded function."""

    transport: Transport
    run_id: str
    call: Call
    handling: Handling = field(default_factory=Handling)

    def perform(self, function: Callable[[], R]) -> R:
        with take_turn(self.call.likely_identity()):
            claim = self._claim()
            if not claim["proceed"]:
                return cast(R, self._earlier_result(claim))
            try:
                value = function()
                _check_has_run(value)
            except BaseException as error:
                self._report_error(claim, error)
                raise
            self._report_success(claim, value)
            return value

    async def perform_async(self, function: Callable[[], Awaitable[R]]) -> R:
        async with take_turn_async(self.call.likely_identity()):
            claiming = asyncio.ensure_future(asyncio.to_thread(self._claim))
            try:
                claim = await asyncio.shield(claiming)
            except asyncio.CancelledError:
                await self._give_back(claiming)
                raise
            if not claim["proceed"]:
                return cast(R, self._earlier_result(claim))
            try:
                value = await function()
            except GeneratorExit:
                # The task is being destroyed, and may not wait for a report.
                raise
            except BaseException as error:
                await asyncio.shield(asyncio.to_thread(self._report_error, claim, error))
                raise
            await asyncio.shield(asyncio.to_thread(self._report_success, claim, value))
            return value

    def _send(self, method: str, **params: Json) -> Reply:
        return self.transport.call(method, {"run_id": self.run_id, **params})

    def _intercept(self) -> Reply:
        return self._send(
            "intercept_action",
            action_type=self.call.action_type,
            key=self.call.key,
            key_template=self.call.template,
            arguments=self.call.arguments,
            scoped_to_run=self.call.scoped_to_run,
        )

    def _claim(self) -> Reply:
        """Returns a claim that may proceed or that is completed, and raises for any other."""
        claim = self._intercept()
        if claim["routed"]:
            _refuse_routed(self.call.action_type)
        if not claim["proceed"] and self._settle_doubt(refusal_of(claim)):
            claim = self._intercept()
        if not claim["proceed"] and not isinstance(error := refusal_of(claim), AlreadyCompleted):
            raise error
        return claim

    def _settle_doubt(self, error: Refused) -> bool:
        ask = self.handling.on_unknown
        if ask is None or not isinstance(error, UnknownSideEffect):
            return False
        verdict = ask(error)
        if verdict is None:
            return False
        if not isinstance(verdict, Verdict):
            raise TypeError("`on_unknown` must be a plain function that returns a Verdict or None")
        result = None if verdict.result is None else self._pack(verdict.result)
        try:
            self._send(
                "reconcile_action",
                action_key=error.action_id,
                occurred=verdict.occurred,
                external_id=verdict.external_id,
                result=result,
            )
        except (NotFound, ReportRefused) as cause:
            # A gateway's port does not have this call.
            raise error from cause
        return True

    def _earlier_result(self, claim: Reply) -> object:
        if claim["previous_result"] is not None:
            return self.handling.result_format.unpack(claim["previous_result"])
        error = refusal_of(claim)
        if self.handling.on_lost_result is None or not isinstance(error, AlreadyCompleted):
            raise error
        return self.handling.on_lost_result(error)

    def _pack(self, value: object) -> Json:
        return self.handling.result_format.pack(self.call.action_type, value)

    def _report_success(self, claim: Reply, value: object) -> None:
        """The effect has happened, so its caller gets the value even if this fails."""
        report = {"action_key": claim["action_id"], "result": self._pack(value)}
        receipt = self._receipt_of(value)
        # The later tries are for a sidecar that has died, a receipt that the ledger does not take,
        # and an action that another process's claim has put in doubt.
        tries: list[tuple[str, dict[str, Json]]] = [
            ("complete_action", {"external_id": receipt}),
            ("complete_action", {}),
            ("reconcile_action", {"external_id": receipt, "occurred": True}),
        ]
        errors = []
        for method, more in tries:
            try:
                self._send(method, **report, **more)
                return
            except ContinuumError as error:
                errors.append(error)
        log.warning(
            "%s was performed, but the ledger was not told (%s); run `continuum resolve %s --occurred`",
            self.call.action_type,
            errors[0],
            claim["action_id"],
        )

    def _receipt_of(self, value: object) -> str | None:
        try:
            receipt = self.handling.receipt(value) if self.handling.receipt else None
            return None if receipt is None else str(receipt)
        except Exception:  # noqa: BLE001
            log.exception("the receipt of %s could not be read", self.call.action_type)
            return None

    def _report_error(self, claim: Reply, error: BaseException) -> None:
        # The log is permanent, so it gets the error's class and not a message that may hold a secret.
        is_certain = isinstance(error, self.handling.not_performed)
        self._report_failure(claim, type(error).__name__, is_certain)

    def _report_failure(self, claim: Reply, why: str, is_certain: bool) -> None:
        # An action with no report stays open, and the next claim finds it in doubt.
        with contextlib.suppress(ContinuumError):
            self._send("fail_action", action_key=claim["action_id"], error=why, certain=is_certain)

    async def _give_back(self, claiming: Awaitable[Reply]) -> None:
        """Frees the key of a task that was cancelled before its function began."""
        with contextlib.suppress(Exception):
            claim = await claiming
            if claim["proceed"]:
                await asyncio.to_thread(self._report_failure, claim, "cancelled at once", True)


def _refuse_routed(action_type: str) -> NoReturn:
    raise BadRequest(
        f"a route has the action type {action_type}, so the gateway guards it. Send its request "
        "through the gateway with no decorator, or give this function another type",
        "bad_request",
    )


def _check_has_run(value: object) -> None:
    """A coroutine or a generator would be reported as done before it had begun."""
    if inspect.isawaitable(value) or inspect.isgenerator(value) or inspect.isasyncgen(value):
        if inspect.iscoroutine(value):
            value.close()
        raise TypeError(
            "a guarded function must finish its work before it returns. "
            "Make it an `async def` that awaits the work, and not a generator"
        )


def guard(
    function: Callable[P, R], attempt_for: Callable[[tuple[Any, ...], dict[str, Any]], Attempt]
) -> Callable[P, R]:
    """Wraps a plain or an async function. `attempt_for` is given each call's arguments."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("a generator cannot be guarded, since it returns before it does its work")

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        return attempt_for(args, kwargs).perform(lambda: function(*args, **kwargs))

    @functools.wraps(function)
    async def guarded_async(*args: P.args, **kwargs: P.kwargs) -> object:
        attempt = attempt_for(args, kwargs)
        return await attempt.perform_async(lambda: cast(Awaitable[R], function(*args, **kwargs)))

    return cast(Callable[P, R], guarded_async) if is_async(function) else guarded


def is_async(function: Callable[..., object]) -> bool:
    return any(map(inspect.iscoroutinefunction, [function, type(function).__call__]))
