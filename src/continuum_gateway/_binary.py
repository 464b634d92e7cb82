"""Finds the `continuum` binary, and says which ledger it is to use."""

import importlib.metadata
import os
import shutil
import socket
import subprocess
from dataclasses import dataclass, field

from ._errors import Unavailable

MAX_WAIT_SECONDS = 60

StrPath = str | os.PathLike[str]


def find_binary() -> str:
    """Returns the binary that was installed with this package, or else the one on the PATH."""
    try:
        installed = importlib.metadata.files("continuum-gateway") or []
    except importlib.metadata.PackageNotFoundError:
        installed = []
    beside = [str(file.locate()) for file in installed if file.name == "continuum"]
    for candidate in [*beside, "continuum"]:
        if found := shutil.which(candidate):
            return os.path.abspath(found)
    raise Unavailable("the `continuum` binary was not found; reinstall continuum-gateway")


@dataclass(frozen=True)
class Launcher:
    """How to start the binary. A later change of directory does not change its ledger."""

    binary: StrPath | None
    home: StrPath | None
    db: StrPath | None = field(repr=False)
    directory: str = field(default_factory=os.getcwd)

    def start(self, *arguments: str) -> tuple[subprocess.Popen[bytes], socket.socket]:
        """Returns the process, and a socket to its stdin and stdout that closes if this one dies."""
        # Only this process can reach the one that it starts, so another sidecar's tokens do not apply.
        variables = {
            name: text for name, text in os.environ.items() if "CONTINUUM_SERVE_" not in name
        }
        # A database's URL goes in the environment, since `ps` would show it in an argument.
        chosen = {"CONTINUUM_HOME": self.home, "CONTINUUM_DB": self.db}
        variables |= {name: os.fspath(path) for name, path in chosen.items() if path}
        ours, theirs = socket.socketpair()
        ours.settimeout(MAX_WAIT_SECONDS)
        with theirs:
            process = subprocess.Popen(
                [self.binary or find_binary(), *arguments],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                cwd=self.directory,
                env=variables,
                # Ctrl-C must not end it before the interrupted call has been reported.
                start_new_session=True,
            )
        return process, ours


def explain(error: Exception) -> str:
    """Says why the binary gave no answer. One that has ended has printed its own reason."""
    has_ended = isinstance(error, ValueError | ConnectionError)
    return "its error is on stderr" if has_ended else str(error)
