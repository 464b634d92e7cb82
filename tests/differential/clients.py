"""curl and requests, behind one interface."""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import requests


@dataclass
class Reply:
    status: int
    headers: list
    body: bytes
    version: str = "1.1"

    def header(self, wanted):
        return next((value for name, value in self.headers if name.lower() == wanted), None)


@dataclass
class Way:
    """How a client reaches a server: the CA that it trusts, and the gateway's port if it uses one."""

    ca: Path
    port: int | None = None


def curl(way, url, method="POST", headers=(), body=None, options=(), is_cleartext_http2=False):
    """Returns None if curl fails."""
    with tempfile.NamedTemporaryFile() as head:
        command = ["curl", "-qsSg", "--max-time", "60", "--cacert", way.ca, "-D", head.name]
        if way.port and is_cleartext_http2:
            command += ["--http2-prior-knowledge", "--connect-to", f"::127.0.0.1:{way.port}"]
        elif way.port:
            command += ["--proxy", f"http://127.0.0.1:{way.port}"]
        for name, value in [("Expect", "")] * ("Expect" not in dict(headers)) + list(headers):
            command += ["-H", f"{name}: {value}".encode("latin-1")]
        command += ["-X", method, *(["--data-binary", "@-"] if body is not None else [])]
        ran = subprocess.run(
            [*command, *options, url], input=body, capture_output=True, env=ENV, check=False
        )
        heads = head.read().replace(b"\r\n", b"\n").split(b"\n\n")
    if ran.returncode != 0:
        print(ran.stderr)
        return None
    line, *lines = [head for head in heads if head.startswith(b"HTTP/")][-1].split(b"\n")
    pairs = [line.decode("latin-1").split(":", 1) for line in lines if b":" in line]
    version, status = line.split()[:2]
    headers = [(name.strip(), value.strip()) for name, value in pairs]
    return Reply(int(status[:3]), headers, ran.stdout, version.decode().removeprefix("HTTP/"))


ENV = {"PATH": "/usr/local/bin:/usr/bin:/bin"}


def curl_http1(way, url, *request):
    return curl(way, url, *request, options=["--http1.1"])


def curl_http2(way, url, *request):
    """Speaks HTTP/2 to the gateway whatever the server speaks, as a client with no HTTP/1.1 would."""
    return curl(way, url, *request, is_cleartext_http2=True)


def python_requests(way, url, method, headers, body):
    """Returns None if requests fails."""
    with requests.Session() as session:
        session.trust_env = False
        proxies = {"https": f"http://127.0.0.1:{way.port}"} if way.port else {}
        try:
            got = session.request(
                method,
                url.decode("latin-1"),
                headers={name: value for name, value in headers if value},
                data=body,
                proxies=proxies,
                verify=str(way.ca),
                timeout=60,
            )
        except requests.RequestException:
            return None
    return Reply(got.status_code, list(got.raw.headers.items()), got.content)
