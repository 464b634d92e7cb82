"""Turns arguments and results into JSON that is the same in every process."""

import base64
import dataclasses
import datetime
import decimal
import enum
import json
import math
import os
import uuid
from collections.abc import Mapping
from collections.abc import Set as AbstractSet
from typing import Any, TypeAlias

Json: TypeAlias = "None | bool | int | float | str | list[Json] | dict[str, Json]"
# The ledger's replies, whose fields the API's reference describes.
Reply: TypeAlias = dict[str, Any]


def to_json(value: object) -> Json:
    """Raises TypeError for any other object. Its `repr` may hold an address, and so make a new key
    after a restart."""
    try:
        return _convert(value)
    except RecursionError:
        raise TypeError("it contains itself, or is nested too deeply") from None


def _convert(value: object) -> Json:
    if isinstance(value, enum.Enum):
        return _convert(value.value)
    if isinstance(value, float) and not math.isfinite(value):
        raise TypeError(f"{value} has no JSON form")
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        return {str(_convert(name)): _convert(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert(item) for item in value]
    if isinstance(value, AbstractSet):
        return sorted((_convert(item) for item in value), key=canonical)
    if isinstance(value, decimal.Decimal):
        # 10.0 and 10.00 must make one key.
        digits = format(value, "f")
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, uuid.UUID):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {
            part.name: _convert(getattr(value, part.name)) for part in dataclasses.fields(value)
        }
    model: Any = value
    if hasattr(type(value), "model_dump"):
        # Pydantic would otherwise leave out the fields that a subclass has added.
        return _convert(model.model_dump(serialize_as_any=True))
    if hasattr(type(value), "to_dict"):
        return _convert(model.to_dict())
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def canonical(value: Json) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))
