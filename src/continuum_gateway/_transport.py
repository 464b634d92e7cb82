"""The two ways to reach the ledger: a sidecar that this process starts, or a gateway's port."""

import base64
import http.client
import json
import os
import threading
import urllib.parse
import weakref
from collections.abc import Mapping
from typing import Protocol

from ._binary import MAX_WAIT_SECONDS, Launcher, explain
from ._errors import Unavailable, refusal
from ._json import Json, Reply

_MAX_REPLY_BYTES = 64 * 1024 * 1024
_API_HOST = "continuum.internal"


class Transport(Protocol):
    def call(self, method: str, params: Mapping[str, Json]) -> Reply:
        """Makes one call, and never repeats it: a second claim would put its action in doubt."""

    def close(self) -> None: ...


class _SidecarProcess:
    """One `continuum serve`, which ends when this process does, because its input closes."""

    def __init__(self, launcher: Launcher) -> None:
        self.process, self._socket = launcher.start("serve", "--create")
        self._replies = self._socket.makefile("rb")

    def exchange(self, line: bytes) -> bytes:
        self._socket.sendall(line + b"\n")
        return self._replies.readline(_MAX_REPLY_BYTES)

    def close(self) -> None:
        self._replies.close()
        self._socket.close()


class Sidecar:
    """Starts the sidecar when it is first needed, and again if it has died."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._lock = threading.Lock()
        self._running: _SidecarProcess | None = None
        _sidecars.add(self)

    def call(self, method: str, params: Mapping[str, Json]) -> Reply:
        line = json.dumps({"id": 1, "method": method, "params": params}).encode()
        with self._lock:
            try:
                reply = json.loads(self._process().exchange(line))
            except BaseException as error:
                # The next call must not read this one's reply.
                self._disconnect()
                if not isinstance(error, OSError | ValueError):
                    raise
                raise Unavailable(f"`continuum serve` did not answer: {explain(error)}") from error
        if "error" in reply:
            raise refusal(reply["error"]["code"], reply["error"]["message"])
        result: Reply = reply["result"]
        return result

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _process(self) -> _SidecarProcess:
        if self._running is None or self._running.process.poll() is not None:
            self._disconnect()
            self._running = _SidecarProcess(self._launcher)
        return self._running

    def _disconnect(self) -> None:
        running, self._running = self._running, None
        if running:
            running.close()
            threading.Thread(target=running.process.wait, daemon=True).start()

    def leave_to_parent(self) -> None:
        """After a fork, the child starts a sidecar of its own."""
        self._lock = threading.Lock()
        self._running = None


_sidecars: "weakref.WeakSet[Sidecar]" = weakref.WeakSet()


def _leave_sidecars_to_parent() -> None:
    for sidecar in _sidecars:
        sidecar.leave_to_parent()


os.register_at_fork(after_in_child=_leave_sidecars_to_parent)


class Gateway:
    """Calls a gateway's API. A kept connection could close under a claim, so each call has its own."""

    def __init__(self, url: str) -> None:
        parts = urllib.parse.urlsplit(url.strip())
        if parts.hostname == _API_HOST:
            proxy = os.environ.get("http_proxy") or os.environ.get("HTTP_PROXY") or ""
            parts = urllib.parse.urlsplit(proxy.strip())
        if parts.scheme != "http" or not parts.hostname:
            raise ValueError("a gateway's URL must look like http://127.0.0.1:8765")
        self.url = parts
        self.address = parts.netloc.rpartition("@")[2]
        self._headers = {"Host": _API_HOST}
        if parts.password is not None:
            login = urllib.parse.unquote_to_bytes(f"{parts.username}:{parts.password}")
            self._headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"

    def call(self, method: str, params: Mapping[str, Json]) -> Reply:
        status, body = self.request("POST", f"/v1/{method}", json.dumps(params).encode())
        try:
            reply: Reply = json.loads(body)
            if status != 200:
                raise refusal(reply["error"]["code"], reply["error"]["message"])
        except (ValueError, LookupError, TypeError) as error:
            raise Unavailable(f"what answers at {self.address} is not a gateway") from error
        return reply

    def request(self, method: str, path: str, body: bytes | None = None) -> tuple[int, bytes]:
        connection = http.client.HTTPConnection(self.address, timeout=MAX_WAIT_SECONDS)
        try:
            connection.request(method, path, body, self._headers)
            response = connection.getresponse()
            return response.status, response.read(_MAX_REPLY_BYTES)
        except (OSError, http.client.HTTPException) as error:
            raise Unavailable(f"no gateway answers at {self.address}: {error}") from error
        finally:
            connection.close()

    def close(self) -> None:
        """No connection is kept."""
