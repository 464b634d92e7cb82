"""A thin client of `continuum`, under which each side effect happens at most once.

Every rule is in the binary. This package starts it, or reaches the gateway at `CONTINUUM_URL`.
`_client` is the place to start reading, and `_effects` has the life of one guarded call.
"""

from ._client import Advisory, Continuum, Resumption, Run
from ._effects import Verdict
from ._errors import (
    AlreadyCompleted,
    AmountUnavailable,
    AuthorityConsumed,
    BadRequest,
    BudgetExhausted,
    CapExceeded,
    ContinuumError,
    DryRun,
    Frozen,
    GrantDenied,
    InFlight,
    NoRun,
    NotAllowed,
    NotFound,
    NotInPlan,
    Refused,
    ReportRefused,
    Revoked,
    RunClosed,
    RunUnsafe,
    StepNotReady,
    Unavailable,
    UnknownSideEffect,
)
from ._routing import Routing

__all__ = [
    "Advisory",
    "AlreadyCompleted",
    "AmountUnavailable",
    "AuthorityConsumed",
    "BadRequest",
    "BudgetExhausted",
    "CapExceeded",
    "Continuum",
    "ContinuumError",
    "DryRun",
    "Frozen",
    "GrantDenied",
    "InFlight",
    "NoRun",
    "NotAllowed",
    "NotFound",
    "NotInPlan",
    "Refused",
    "ReportRefused",
    "Resumption",
    "Revoked",
    "Routing",
    "Run",
    "RunClosed",
    "RunUnsafe",
    "StepNotReady",
    "Unavailable",
    "UnknownSideEffect",
    "Verdict",
]
