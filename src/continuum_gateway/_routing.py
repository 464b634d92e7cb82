"""Points this process's own HTTP clients at a gateway, where `continuum exec` cannot be used."""

import contextlib
import importlib
import importlib.util
import json
import os
import ssl
import subprocess
import sys
import tempfile
import urllib.parse
import urllib.request
from collections.abc import Callable, Mapping
from pathlib import Path

from ._binary import MAX_WAIT_SECONDS, Launcher, explain
from ._errors import ContinuumError, NoRun, Unavailable
from ._transport import Gateway

# `continuum exec` runs this in place of an agent. It hands over its variables, and then lives as
# long as this process does. It succeeds only if it is told to, so that a kill counts as a crash.
_STAND_IN = """
import json, os, sys
print(json.dumps(dict(os.environ)), flush=True)
sys.exit(sys.stdin.read(4) != "done")
"""
_PROXY_VARIABLES = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy", "grpc_proxy"]
_BYPASS_VARIABLES = ["NO_PROXY", "ALL_PROXY", "no_proxy", "all_proxy", "no_grpc_proxy"]
_BUNDLE_VARIABLES = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
]

# Nothing may collect a routing that its caller did not keep, since that would end its gateway.
_active: dict["Routing", tuple[str | None, bool]] = {}


class Routing:
    """The settings that `Continuum.route_clients` has made. It is also a context manager."""

    def __init__(self, variables: Mapping[str, str | None], end: Callable[[bool], None]) -> None:
        self._end = end
        self._restore = contextlib.ExitStack()
        self._restore.callback(_set_variables, {name: os.environ.get(name) for name in variables})
        _set_variables(variables)
        self.url = os.environ["CONTINUUM_URL"]
        self.ca_bundle = os.environ["SSL_CERT_FILE"]
        # Stripe's SDK reads no variable for its roots, and with aiohttp none for its proxy.
        if importlib.util.find_spec("stripe"):
            stripe = vars(importlib.import_module("stripe"))
            settings = {"ca_bundle_path": self.ca_bundle, "proxy": os.environ["HTTPS_PROXY"]}
            self._restore.callback(stripe.update, {name: stripe[name] for name in settings})
            stripe.update(settings)

    def close(self, *, succeeded: bool = True) -> None:
        """Puts the settings back, and ends a gateway that was started for them."""
        if _active.pop(self, None):
            self._restore.close()
            self._end(succeeded)

    def __enter__(self) -> "Routing":  # noqa: PYI034
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.close(succeeded=error_type is None)


def _set_variables(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    # `urlopen` keeps the proxies that it found on its first use.
    urllib.request.install_opener(None)


def route(
    gateway: Gateway | None, launcher: Launcher, run_id: str | None, durable: bool
) -> Routing:
    # A notebook's cell that is run again must not stack one gateway on another.
    for routing, (own_run, is_durable) in _active.items():
        if run_id not in (None, own_run) or durable != is_durable:
            raise ContinuumError("this process is routed in another way; close that routing first")
        return routing
    run_id = run_id or os.environ.get("CONTINUUM_RUN")
    if gateway:
        routing = _through_standing_gateway(gateway, run_id, durable)
    else:
        routing = _through_private_gateway(launcher, run_id, durable)
    _active[routing] = (os.environ.get("CONTINUUM_RUN"), durable)
    return routing


def _through_private_gateway(launcher: Launcher, run_id: str | None, durable: bool) -> Routing:
    """Starts a gateway as `exec` does, so that this process is one launch of the run."""
    flags = [f"--run-id={run_id}"] * bool(run_id) + ["--durable"] * durable
    # The ledger tells launches of one command apart from others, so the command names this program.
    stand_in = [sys.executable, "-Ic", _STAND_IN, *sys.argv[:1]]
    try:
        process, link = launcher.start("exec", *flags, "--", *stand_in)
        with link.makefile("rb") as lines:
            given: dict[str, str] = json.loads(lines.readline())
    except (OSError, ValueError) as error:
        raise Unavailable(f"`continuum exec` did not start: {explain(error)}") from error

    def end_gateway(succeeded: bool) -> None:
        with link, contextlib.suppress(OSError, subprocess.TimeoutExpired):
            link.sendall(b"done" if succeeded else b"fail")
            process.wait(MAX_WAIT_SECONDS)

    names = given.keys() | os.environ.keys()
    changed = {name: given.get(name) for name in names if given.get(name) != os.getenv(name)}
    return Routing(changed, end_gateway)


def _through_standing_gateway(gateway: Gateway, run_id: str | None, durable: bool) -> Routing:
    """Uses a gateway that is running, perhaps on another machine, from which it fetches the CA."""
    proxy = gateway.url.geturl()
    if durable and not run_id:
        raise NoRun("a durable launch needs a named run")
    # The user's name is the run, and may end in the number of a launch, which must be kept.
    named_run = urllib.parse.unquote(gateway.url.username or "").partition("~launch-")[0]
    if run_id and (durable or run_id != named_run):
        user = gateway.call("start_run", {"run_id": run_id})["run_id"]
        if durable:
            user = gateway.call("launch", {"run_id": run_id})["proxy_user"]
        login = f"{urllib.parse.quote(user, safe='')}:{gateway.url.password or '-'}"
        proxy = f"http://{login}@{gateway.address}"
    status, certificate = gateway.request("GET", "/ca.pem")
    if status != 200:
        raise Unavailable(f"what answers at {gateway.address} is not a gateway")

    directory = tempfile.TemporaryDirectory(prefix="continuum-")
    bundle = Path(directory.name, "bundle.pem")
    # A tunnelled host still shows a certificate of its own, so the system's roots are kept.
    roots = ssl.create_default_context().get_ca_certs(binary_form=True)
    bundle.write_text(certificate.decode() + "".join(map(ssl.DER_cert_to_PEM_cert, roots)))
    variables: dict[str, str | None] = {"CONTINUUM_URL": proxy, "CONTINUUM_RUN": run_id}
    variables |= dict.fromkeys(_PROXY_VARIABLES, proxy)
    variables |= dict.fromkeys(_BUNDLE_VARIABLES, str(bundle))
    variables |= dict.fromkeys(_BYPASS_VARIABLES)
    return Routing(variables, lambda _: directory.cleanup())
