"""How a function's result is kept in the ledger, and is given to a repeat."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ._json import Json, to_json

# A result that is not an object is kept under this name, as in the Python CONTINUUM.
RESULT_ENVELOPE_KEY = "__return_value__"
_IS_TUPLE = "__tuple__"
# A call can be 1 MiB, and a report that is too large would lose the outcome with the result.
_MAX_BYTES = 1000 * 1000

log = logging.getLogger("continuum_gateway")


@dataclass(frozen=True)
class ResultFormat:
    encode: Callable[[Any], Json] = to_json
    # With no `decode`, a repeat gets the JSON form, and a result that this changes is warned of.
    decode: Callable[[Any], object] | None = None

    def pack(self, action_type: str, value: object) -> Json:
        """Returns None if the result cannot be kept. The effect has happened, so this never raises."""
        try:
            encoded = self.encode(value)
            stored: dict[str, Json] = {RESULT_ENVELOPE_KEY: encoded}
            if isinstance(value, tuple) and isinstance(encoded, list):
                stored[_IS_TUPLE] = True
            elif isinstance(encoded, dict) and RESULT_ENVELOPE_KEY not in encoded:
                stored = encoded
            if len(json.dumps(stored)) > _MAX_BYTES:
                raise ValueError("it is over 1 MB")
            is_changed = self.decode is None and self.unpack(stored) != value
        except Exception as error:  # noqa: BLE001
            log.warning(
                "the result of %s is not kept, so a repeat raises AlreadyCompleted: %s",
                action_type,
                error,
            )
            return None
        if is_changed:
            log.warning(
                "a repeat of %s will get its result as plain JSON; give `decode` to rebuild it",
                action_type,
            )
        return stored

    def unpack(self, stored: Json) -> object:
        value: object = stored
        if isinstance(stored, dict) and RESULT_ENVELOPE_KEY in stored:
            inner = stored[RESULT_ENVELOPE_KEY]
            value = tuple(inner) if _IS_TUPLE in stored and isinstance(inner, list) else inner
        return value if self.decode is None else self.decode(value)
