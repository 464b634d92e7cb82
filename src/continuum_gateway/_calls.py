"""Describes one call of a function to the ledger, which makes its key."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from ._json import Json, canonical, to_json

# A call that has a key needs its other arguments only for caps, so large ones are left out.
_MAX_SPARE_ARGUMENT_BYTES = 64 * 1024


@dataclass(frozen=True)
class Call:
    """An effect. Its key is `key`, or is made from `arguments`, by `template` if there is one."""

    action_type: str
    arguments: dict[str, Json]
    key: str | None = None
    template: str | None = None
    scoped_to_run: bool = True

    @classmethod
    def of(
        cls,
        action_type: str,
        arguments: Mapping[str, object],
        *,
        key: object = None,
        template: str | None = None,
        volatile: Collection[str] = (),
        scoped_to_run: bool = True,
    ) -> "Call":
        if key is not None and not isinstance(key := to_json(key), str | int):
            raise TypeError(f"the key of {action_type} must be text or a whole number")
        has_key = key is not None or template is not None
        named = names_in(template or "")
        skipped = [volatile] if isinstance(volatile, str) else volatile
        kept = {}
        for name, value in arguments.items():
            if name in skipped and name not in named:
                continue
            is_needed = not has_key or name in named
            try:
                converted = to_json(value)
            except TypeError as error:
                if is_needed:
                    raise TypeError(
                        f"the argument `{name}` cannot identify a call of {action_type}: {error}. "
                        "Give a key that does not use it, or list it in `volatile`"
                    ) from None
                continue
            if is_needed or len(canonical(converted)) <= _MAX_SPARE_ARGUMENT_BYTES:
                kept[name] = converted
        return cls(action_type, kept, None if key is None else str(key), template, scoped_to_run)

    def likely_identity(self) -> str:
        """Returns text that calls with one key usually share. Only the ledger knows for certain."""
        if self.key is not None:
            return canonical([self.action_type, self.key])
        names = self.arguments if self.template is None else names_in(self.template)
        return canonical([self.action_type, {name: self.arguments.get(name) for name in names}])


def names_in(template: str) -> set[str]:
    """Returns the arguments that a template reads: `order` and `id` for `{order.number|id}`."""
    placeholders = re.findall(r"{([^{}]*)}", template.replace("{{", ""))
    return {choice.split(".")[0].strip() for each in placeholders for choice in each.split("|")}


def named_arguments(
    function: Callable[..., object], args: tuple[object, ...], kwargs: Mapping[str, object]
) -> dict[str, object]:
    """Names every argument, so that `pay(1)` and `pay(order=1)` are one call, and `pay(2)` another."""
    signature = inspect.signature(function)
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    named: dict[str, object] = {}
    for name, value in bound.arguments.items():
        is_keywords = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        named |= value if is_keywords else {name: value}
    return named


def check_key(function: Callable[..., object], key: object, volatile: Collection[str] = ()) -> None:
    """Catches a key that would merge different calls, split equal ones, or never be filled.

    `key` is a template, a function that makes keys, or None.
    """
    parameters = inspect.signature(function).parameters
    if key is None and "self" in parameters and "self" not in volatile:
        raise ValueError('a method needs a key, or volatile=["self"], since its object may change')
    if not isinstance(key, str):
        return
    names = names_in(key) - {""}
    if parameters and not names:
        raise ValueError(
            f'the key "{key}" is the same for every call; put a parameter in braces, as in '
            '"{order}", or give a function that returns it'
        )
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if (unknown := names - parameters.keys()) and not takes_any:
        raise ValueError(f"the key names `{min(unknown)}`, which is not one of the parameters")
