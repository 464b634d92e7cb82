"""The adapter for LangGraph's tools and nodes, and its checkpointer."""

import base64
import sqlite3
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._binary import StrPath
from .._client import Continuum
from .._json import Json
from .._results import ResultFormat
from .langchain import LangChainAgentAdapter

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver

    from ._langgraph_saver import LoggedSaver

_SERIALIZED = "__langgraph__"


def _encode(value: object) -> Json:
    from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

    if isinstance(value, str):
        return value
    is_tuple = isinstance(value, tuple)
    kind, data = JsonPlusSerializer().dumps_typed(value)
    return {_SERIALIZED: kind, "data": base64.b64encode(data).decode(), "tuple": is_tuple}


def _decode(stored: Any) -> object:
    from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

    if not isinstance(stored, dict) or _SERIALIZED not in stored:
        return stored
    value = JsonPlusSerializer().loads_typed(
        (stored[_SERIALIZED], base64.b64decode(stored["data"]))
    )
    return tuple(value) if stored["tuple"] else value


# Keeps a result as LangGraph's own checkpoints do, so that messages and commands come back whole.
GRAPH_RESULTS = ResultFormat(_encode, _decode)


class LangGraphAgentAdapter(LangChainAgentAdapter):
    _result_format = GRAPH_RESULTS

    def checkpoint_node(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """A node that takes a checkpoint. It returns no update, which a reducer would apply twice."""
        super().checkpoint_node(state)
        return {}


def make_continuum_checkpointer(
    storage: Continuum,
    saver: "BaseCheckpointSaver[Any] | None" = None,
    *,
    run_id: str | None = None,
    path: StrPath = "langgraph-checkpoints.sqlite",
) -> "LoggedSaver":
    """Wraps a saver, by default SQLite's at `path`, so that the log has each checkpoint's digest.

    The run is `run_id`, else `CONTINUUM_RUN`, else `lg-` and the thread's id.
    """
    from ._langgraph_saver import LoggedSaver

    if saver is None:
        from langgraph.checkpoint.sqlite import SqliteSaver

        saver = SqliteSaver(sqlite3.connect(path, check_same_thread=False))
    return LoggedSaver(storage, saver, run_id)
