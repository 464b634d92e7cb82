"""What every framework's adapter needs in order to guard a tool that a model calls."""

from collections.abc import Callable, Mapping
from typing import Any

from .._calls import Call
from .._client import Continuum
from .._effects import Attempt, Handling
from .._errors import AlreadyCompleted
from .._results import ResultFormat, log

# Makes a key from a tool's name and arguments. None means that all the arguments make it.
KeyFunction = Callable[[str, dict[str, Any]], str | None]


def _say_it_is_done(error: AlreadyCompleted) -> str:
    receipt = f" Its receipt is {error.external_id}." if error.external_id else ""
    return f"This was already done, and must not be done again.{receipt}"


# A model reads the result as text, so its JSON form will do, and so will a sentence in its place.
FOR_A_MODEL = Handling(ResultFormat(decode=lambda value: value), on_lost_result=_say_it_is_done)


def warn_of_no_key(subject: str) -> None:
    log.warning(
        "%s has no key, so a model that rewords a call repeats its effect; give `key_fn`, which "
        "may return None under `continuum exec --durable`",
        subject,
    )


class ToolGuard:
    """Guards tools in one run. A tool's name is its action type."""

    def __init__(
        self, storage: Continuum, run_id: str | None, key_fn: KeyFunction | None, subject: str
    ) -> None:
        self._run = storage.run(run_id)
        self._key_fn = key_fn
        if key_fn is None:
            warn_of_no_key(subject)

    def attempt(
        self, name: str, arguments: Mapping[str, Any], handling: Handling = FOR_A_MODEL
    ) -> Attempt:
        key = self._key_fn(name, dict(arguments)) if self._key_fn else None
        return self._run._attempt(Call.of(name, arguments, key=key), handling)
