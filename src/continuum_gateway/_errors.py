"""The exceptions. Each refusal's code has a class."""


class ContinuumError(Exception):
    """The base of every exception in this package."""


class NoRun(ContinuumError):
    """A call names no run, so it was not made."""


class Refused(ContinuumError):
    """The ledger refused a call. A guarded function that raises this was not run by this call."""

    def __init__(
        self,
        message: str,
        code: str | None = None,
        action_id: str | None = None,
        external_id: str | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.action_id = action_id
        self.external_id = external_id


class UnknownSideEffect(Refused):
    """An earlier call may have performed the effect. Somebody must find out before it is retried."""


class InFlight(Refused):
    """The effect is being performed now. Try again shortly."""


class AlreadyCompleted(Refused):
    """The effect has happened, and its result is not kept. `external_id` is its receipt, if any."""


class BudgetExhausted(Refused):
    """The key has used all its attempts."""


class CapExceeded(Refused):
    """The effect does not fit in a cap."""


class NotInPlan(Refused):
    """No step of the run's certified plan has room for the effect."""


class StepNotReady(Refused):
    """The effect's step waits for another step, for evidence or for a person."""


class RunUnsafe(Refused):
    """A file or a dependency of the run has changed since the run recorded it."""


class AmountUnavailable(Refused):
    """A cap needs an argument that is missing, or is not a plain amount."""


class AuthorityConsumed(Refused):
    """The call carries a one-time credential that has been used."""


class GrantDenied(Refused):
    """The claim's single-use grant has been taken."""


class RunClosed(Refused):
    """The run is completed or aborted."""


class Frozen(Refused):
    """An operator has frozen the run or the agent."""


class Revoked(Refused):
    """An operator has stopped the run or the agent for good."""


class DryRun(Refused):
    """This process is in a dry run, where it may perform nothing."""


class ReportRefused(Refused):
    """The ledger does not accept this report of an outcome."""


class NotAllowed(Refused):
    """The caller has not logged in, or may not use this run, tenant or call."""


class NotFound(Refused):
    """There is no such run or action."""


class BadRequest(Refused):
    """The call is malformed or too large, or no key can be made from its arguments."""


class Unavailable(Refused):
    """The binary, the gateway or the ledger cannot be reached, or cannot be written."""


_CLASSES: dict[str, type[Refused]] = {
    "already_completed": AlreadyCompleted,
    "amount_unavailable": AmountUnavailable,
    "auth_required": NotAllowed,
    "authority_consumed": AuthorityConsumed,
    "bad_request": BadRequest,
    "budget_exhausted": BudgetExhausted,
    "cap_exceeded": CapExceeded,
    "dry_run": DryRun,
    "frozen": Frozen,
    "grant_denied": GrantDenied,
    "in_flight": InFlight,
    "not_found": NotFound,
    "not_in_plan": NotInPlan,
    "outcome_unknown": UnknownSideEffect,
    "overloaded": Unavailable,
    "report_refused": ReportRefused,
    "request_denied": NotAllowed,
    "revoked": Revoked,
    "run_closed": RunClosed,
    "run_unsafe": RunUnsafe,
    "step_not_ready": StepNotReady,
    "store_unavailable": Unavailable,
    "tenant_mismatch": NotAllowed,
    "too_large": BadRequest,
}


def refusal(
    code: str, message: str, action_id: str | None = None, external_id: str | None = None
) -> Refused:
    """Returns the exception for a code. A code from a later version gets the base class."""
    return _CLASSES.get(code, Refused)(message, code, action_id, external_id)
