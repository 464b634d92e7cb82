"""The adapter for CrewAI.

CrewAI's hooks cannot guard a call by themselves. It ignores a hook that raises, hides a tool's
error from the later hook, and may run a tool three times between the two. So the earlier hook only
puts a guard around the tool's own function, and blocks the call if it cannot.
"""

import contextlib
import threading
from collections.abc import Callable, Collection
from typing import Any

from .._calls import named_arguments
from .._client import Continuum
from .._effects import guard
from .._results import log
from ._tools import KeyFunction, ToolGuard

_GUARDED_BY = "_continuum_guard"
# Undoes the present installation. A second one replaces it, or each guard would wait for the other.
_installed = contextlib.ExitStack()


def install_crewai_hooks(
    storage: Continuum,
    run_id: str | None = None,
    *,
    key_fn: KeyFunction | None = None,
    action_types: Collection[str] | None = None,
) -> Callable[[], None]:
    """Guards the tools in `action_types`, or all, in every crew. Returns a function that undoes this."""
    from crewai import hooks
    from crewai.utilities.string_utils import sanitize_tool_name

    tools = ToolGuard(storage, run_id, key_fn, "install_crewai_hooks")
    # CrewAI calls the tool "Send Email" `send_email`, and either name must find it.
    chosen = None if action_types is None else {sanitize_tool_name(name) for name in action_types}
    _installed.close()
    uninstall = _installed.enter_context(contextlib.ExitStack())
    lock = threading.Lock()

    def put_guard_on(holder: object, attribute: str, name: str) -> None:
        function = getattr(holder, attribute)
        if getattr(function, _GUARDED_BY, None) is tools:
            return
        guarded = guard(
            function,
            lambda args, kwargs: tools.attempt(name, named_arguments(function, args, kwargs)),
        )
        setattr(guarded, _GUARDED_BY, tools)
        vars(holder)[attribute] = guarded
        uninstall.callback(vars(holder).update, {attribute: function})

    def before_tool_call(context: Any) -> bool | None:
        name = sanitize_tool_name(context.tool_name)
        if chosen is not None and name not in chosen:
            return None
        try:
            with lock:
                for holder, attribute in _entry_points(context.tool):
                    put_guard_on(holder, attribute, name)
        except Exception:  # noqa: BLE001
            log.exception("the tool %s cannot be guarded, so its call is blocked", name)
            return False
        return None

    hooks.register_before_tool_call_hook(before_tool_call)
    uninstall.callback(hooks.unregister_before_tool_call_hook, before_tool_call)
    return uninstall.close


def _entry_points(structured: Any) -> list[tuple[object, str]]:
    """Lists the functions through which CrewAI reaches a tool, so that each call passes just one."""
    from crewai.tools.base_tool import Tool

    original = structured._original_tool
    if original is None:
        return [(structured, "func")]
    if isinstance(original, Tool):
        return [(original, "func")]
    # The structured tool holds the method as it was before, and does not look it up again.
    return [(original, "_run"), (structured, "func")]
