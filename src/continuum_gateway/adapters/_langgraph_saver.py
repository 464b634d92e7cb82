"""A LangGraph saver that leaves the storing to another, and logs a digest of each checkpoint."""

import asyncio
import copy
import functools
import hashlib
import json
import os
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)

from .._client import Continuum, Run
from .._json import Json, canonical, to_json


class LoggedSaver(BaseCheckpointSaver[Any]):
    """An async method uses the saver's own, or else runs its plain one in a thread."""

    def __init__(
        self, storage: Continuum, saver: BaseCheckpointSaver[Any], run_id: str | None
    ) -> None:
        super().__init__(serde=saver.serde)
        self.saver = saver
        self._run_id = run_id
        self._open_run = functools.lru_cache(maxsize=1024)(storage.run)

    def verify(self, config: RunnableConfig) -> bool:
        """Whether the stored checkpoint has the values whose digest the run's log holds."""
        stored = self.saver.get_tuple(config)
        if stored is None:
            return False
        reason = self._reason(stored.config, stored.checkpoint)
        return bool(self._run(config).call("history", reason_prefix=reason)["checkpoints"])

    def _run(self, config: RunnableConfig) -> Run:
        of_thread = f"lg-{config['configurable']['thread_id']}".replace(":", "-")
        return self._open_run(self._run_id or os.environ.get("CONTINUUM_RUN") or of_thread)

    def _reason(self, config: RunnableConfig, checkpoint: Checkpoint) -> str:
        """The digest also covers the thread and the namespace, which keeps subgraphs apart."""
        place = config["configurable"]
        stored = self.serde.loads_typed(self.serde.dumps_typed(checkpoint["channel_values"]))
        values = json.loads(json.dumps(stored, default=_comparable, skipkeys=True))
        covered = canonical([str(place["thread_id"]), place.get("checkpoint_ns", ""), values])
        return f"langgraph {checkpoint['id']} sha256:{hashlib.sha256(covered.encode()).hexdigest()}"

    def _log(self, config: RunnableConfig, checkpoint: Checkpoint) -> None:
        # The digest is logged first, so that a kill leaves no stored checkpoint without one.
        self._run(config).checkpoint(self._reason(config, checkpoint))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        self._log(config, checkpoint)
        return self.saver.put(config, checkpoint, metadata, new_versions)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        self.saver.put_writes(config, writes, task_id, task_path)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.saver.get_tuple(config)

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        return self.saver.list(config, **options)

    def delete_thread(self, thread_id: str) -> None:
        self.saver.delete_thread(thread_id)

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.saver.get_next_version(current, channel)

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> "LoggedSaver":
        clone = copy.copy(self)
        clone.saver = self.saver.with_allowlist(extra_allowlist)
        clone.serde = clone.saver.serde
        return clone

    async def _call_async(self, name: str, *args: object) -> Any:
        try:
            return await getattr(self.saver, f"a{name}")(*args)
        except NotImplementedError:
            return await asyncio.to_thread(getattr(self.saver, name), *args)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        await asyncio.to_thread(self._log, config, checkpoint)
        saved: RunnableConfig = await self._call_async(
            "put", config, checkpoint, metadata, new_versions
        )
        return saved

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await self._call_async("put_writes", config, writes, task_id, task_path)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        stored: CheckpointTuple | None = await self._call_async("get_tuple", config)
        return stored

    async def alist(
        self, config: RunnableConfig | None, **options: Any
    ) -> AsyncIterator[CheckpointTuple]:
        try:
            async for stored in self.saver.alist(config, **options):
                yield stored
        except NotImplementedError:
            for stored in await asyncio.to_thread(lambda: [*self.saver.list(config, **options)]):
                yield stored

    async def adelete_thread(self, thread_id: str) -> None:
        await self._call_async("delete_thread", thread_id)


def _comparable(value: object) -> Json:
    """An object with no JSON form is covered only by its type."""
    try:
        return to_json(value)
    except TypeError:
        return type(value).__name__
