"""Runners, each of which performs one command under a claim.

A command's key is a digest of its text, and how many times this process has run that text. So a
restart skips what the earlier process did, and a command that is meant to run twice does. An
agent that resumes from a checkpoint of its own must give each call a `key`, since it counts anew.
"""

import collections
import hashlib
import os
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from .._binary import StrPath
from .._calls import Call
from .._client import Continuum
from .._effects import Handling
from .._errors import AlreadyCompleted
from .._json import Json, canonical
from .._results import ResultFormat
from .generic import GenericAgentAdapter

DEFAULT_TIMEOUT_SECONDS = 600
# This much of the end of each stream is kept, so that the result always fits in the ledger.
_MAX_OUTPUT_CHARS = 40_000


@dataclass(frozen=True)
class AdapterResult:
    """A command that failed has still run, so a restart gets this result and does not run it again."""

    status: Literal["completed", "failed"]
    output: str | None = None
    error: str | None = None


class _NotStarted(OSError):
    """The program or its directory does not exist, so nothing has run."""


def _without_output(_: AlreadyCompleted) -> AdapterResult:
    return AdapterResult("completed")


_HANDLING = Handling(
    ResultFormat(decode=lambda fields: AdapterResult(**fields)),
    not_performed=_NotStarted,
    on_lost_result=_without_output,
)
_numbers_lock = threading.Lock()
# For each run and command, the numbers of the calls that have ended or are under way.
_numbers: dict[tuple[str, str], set[int]] = collections.defaultdict(set)


class _Runner(GenericAgentAdapter):
    def __init__(self, storage: Continuum, timeout: float) -> None:
        super().__init__(storage)
        self.timeout = timeout

    def _once(
        self,
        run_id: str | None,
        key: str | None,
        action_type: str,
        command: list[Json],
        work: Callable[[], AdapterResult],
    ) -> AdapterResult:
        run = self._run(run_id)
        if key is not None:
            return run._attempt(Call.of(action_type, {}, key=key), _HANDLING).perform(work)
        digest = hashlib.sha256(canonical([action_type, *command]).encode()).hexdigest()[:32]
        with _numbers_lock:
            taken = _numbers[run.id, digest]
            number = min(set(range(1, len(taken) + 2)) - taken)
            taken.add(number)
        try:
            return run._attempt(Call(action_type, {}, f"{digest}:{number}"), _HANDLING).perform(
                work
            )
        except BaseException:
            # A retry is the same call, and must meet the same doubt.
            with _numbers_lock:
                taken.discard(number)
            raise

    def _execute(self, program: list[str], directory: StrPath | None = None) -> AdapterResult:
        try:
            process = subprocess.Popen(
                program,
                cwd=directory,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
            )
        except OSError as error:
            raise _NotStarted(error.errno, error.strerror, error.filename) from error
        with process:
            try:
                output, errors = (
                    t[-_MAX_OUTPUT_CHARS:] for t in process.communicate(None, self.timeout)
                )
            finally:
                process.kill()
        if process.returncode == 0:
            return AdapterResult("completed", output)
        return AdapterResult("failed", output, f"exit code {process.returncode}: {errors}")


class FilesystemSandboxAdapter(_Runner):
    """Runs shell commands in a directory. Nothing confines them to it."""

    def __init__(
        self, storage: Continuum, sandbox_dir: StrPath, *, timeout: float = DEFAULT_TIMEOUT_SECONDS
    ) -> None:
        super().__init__(storage, timeout)
        self.sandbox_dir = os.path.abspath(sandbox_dir)

    def run_shell(
        self, run_id: str | None, command: str, *, key: str | None = None
    ) -> AdapterResult:
        program = ["sh", "-c", command]
        return self._once(
            run_id,
            key,
            "shell",
            [self.sandbox_dir, command],
            lambda: self._execute(program, self.sandbox_dir),
        )


class PythonInProcAdapter(_Runner):
    """Runs Python code in a new process of this interpreter."""

    def __init__(
        self, storage: Continuum, workdir: StrPath, *, timeout: float = DEFAULT_TIMEOUT_SECONDS
    ) -> None:
        super().__init__(storage, timeout)
        self.workdir = os.path.abspath(workdir)

    def run_python(self, run_id: str | None, code: str, *, key: str | None = None) -> AdapterResult:
        program = [sys.executable, "-c", code]
        return self._once(
            run_id,
            key,
            "python",
            [self.workdir, code],
            lambda: self._execute(program, self.workdir),
        )


class ContainerAdapter(_Runner):
    """Runs shell commands, each in a new Docker container."""

    def __init__(
        self, storage: Continuum, image: str, *, timeout: float = DEFAULT_TIMEOUT_SECONDS
    ) -> None:
        super().__init__(storage, timeout)
        self.image = image

    def run_in_container(
        self, run_id: str | None, command: str, *, key: str | None = None
    ) -> AdapterResult:
        program = ["docker", "run", "--rm", "--", self.image, "sh", "-c", command]
        return self._once(
            run_id, key, "container", [self.image, command], lambda: self._execute(program)
        )


class KubernetesAdapter(_Runner):
    """Runs shell commands, each in a new pod, with `kubectl`. This has never been run on a cluster."""

    def __init__(
        self,
        storage: Continuum,
        *,
        namespace: str = "default",
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        super().__init__(storage, timeout)
        self.namespace = namespace

    def run_job(
        self, run_id: str | None, image: str, command: str, *, key: str | None = None
    ) -> AdapterResult:
        # A Job would be retried by the cluster, so this is a pod that never restarts.
        program = ["kubectl", "run", f"continuum-{uuid.uuid4().hex[:16]}", "--restart=Never"]
        program += [f"--namespace={self.namespace}", f"--image={image}", "--attach", "--rm"]
        program += ["--quiet", "--command", "--", "sh", "-c", command]
        text: list[Json] = [self.namespace, image, command]
        return self._once(run_id, key, "k8s.job", text, lambda: self._execute(program))


class BrowserAdapter(_Runner):
    """Opens pages with Playwright's Chromium, or with the one at `executable_path`."""

    def __init__(
        self, storage: Continuum, *, executable_path: str | None = None, timeout: float = 30
    ) -> None:
        super().__init__(storage, timeout)
        self.executable_path = executable_path

    def navigate(self, run_id: str | None, url: str, *, key: str | None = None) -> AdapterResult:
        """The output is the start of the page's HTML."""
        from playwright.sync_api import Error, sync_playwright

        def visit() -> AdapterResult:
            with sync_playwright() as playwright:
                try:
                    browser = playwright.chromium.launch(executable_path=self.executable_path)
                except Error as error:
                    raise _NotStarted(error.message) from error
                page = browser.new_page()
                response = page.goto(url, timeout=self.timeout * 1000)
                html = page.content()[:_MAX_OUTPUT_CHARS]
                if response is None or response.ok:
                    return AdapterResult("completed", html)
                return AdapterResult("failed", html, f"status {response.status}")

        return self._once(run_id, key, "browser.navigate", [url], visit)
