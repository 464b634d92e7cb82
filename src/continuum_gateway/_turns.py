"""Makes this process's concurrent calls of one effect take turns.

To the ledger, a second claim of an open action means that the first caller has died. Waiting here
lets the second call get the first one's result instead.
"""

import asyncio
import concurrent.futures
import contextlib
import os
from collections.abc import AsyncIterator, Iterator

from ._errors import InFlight

_MAX_WAIT_SECONDS = 60

_under_way: dict[str, concurrent.futures.Future[None]] = {}
os.register_at_fork(after_in_child=_under_way.clear)


def _new_turn() -> concurrent.futures.Future[None]:
    turn: concurrent.futures.Future[None] = concurrent.futures.Future()
    # A running future cannot be cancelled by a task that waits for it.
    turn.set_running_or_notify_cancel()
    return turn


def _still_running() -> InFlight:
    message = f"the same call has been running in this process for {_MAX_WAIT_SECONDS} seconds"
    return InFlight(message, "in_flight")


def _end(identity: str, turn: concurrent.futures.Future[None]) -> None:
    _under_way.pop(identity, None)
    turn.set_result(None)


@contextlib.contextmanager
def take_turn(identity: str) -> Iterator[None]:
    own = _new_turn()
    while (earlier := _under_way.setdefault(identity, own)) is not own:
        if not concurrent.futures.wait([earlier], _MAX_WAIT_SECONDS).done:
            raise _still_running()
    try:
        yield
    finally:
        _end(identity, own)


@contextlib.asynccontextmanager
async def take_turn_async(identity: str) -> AsyncIterator[None]:
    own = _new_turn()
    while (earlier := _under_way.setdefault(identity, own)) is not own:
        done, _ = await asyncio.wait([asyncio.wrap_future(earlier)], timeout=_MAX_WAIT_SECONDS)
        if not done:
            raise _still_running()
    try:
        yield
    finally:
        _end(identity, own)
