"""HTTP/2 upstreams, TLS and logins: what happens before a request is answered."""

import ssl
import subprocess

import httpx
import pytest
from clients import Way, curl
from exchanges import FORM, UPLOAD, Exchange, sized
from servers import Http2Server, Server, certificate, tls_context


@pytest.fixture
def http2_server(trusted):
    return Http2Server(tls_context(trusted, "h2"))


def post(server, way, path, key, body=b"a=1", options=()):
    return curl(way, server.origin + path, "POST", [("X-Key", key), FORM], body, options)


def test_a_client_gets_the_servers_version_over_one_connection(trusted, gateway_for, key):
    server = Server(tls_context(trusted))
    server.exchanges[key] = Exchange("plain", ending="keep")
    gateway = gateway_for(server)
    assert post(server, gateway.way, "/denied", key).version == "1.1"
    assert server.seen == {}
    assert post(server, gateway.way, "/allow", key).version == "1.1"
    assert server.connections <= 2


@pytest.mark.parametrize("path", ["/allow", "/route"])
def test_a_bare_angle_is_carried_in_http2(path, http2_server, gateway_for, key):
    http2_server.exchanges[key] = ["200"]
    reply = post(http2_server, gateway_for(http2_server).way, f"{path}?q=stars:>100", key)
    assert (reply.version, reply.status) == ("2", 200)
    assert [seen.target for seen in http2_server.seen[key]] == [f"{path}?q=stars:%3E100".encode()]


def test_a_bare_angle_that_the_client_remembers_is_refused_in_words(http2_server, gateway_for, key):
    http2_server.exchanges[key] = ["200"]
    gateway = gateway_for(http2_server)
    trust = ssl.create_default_context(cafile=gateway.way.ca)
    proxy = f"http://127.0.0.1:{gateway.way.port}"
    with httpx.Client(http2=True, verify=trust, proxy=proxy, headers={"X-Key": key}) as client:
        bare_angle = client.build_request("GET", f"{http2_server.origin}/allow")
        bare_angle.url._uri_reference = bare_angle.url._uri_reference._replace(query="q=>1")
        for _ in range(2):
            reply = client.send(bare_angle)
            assert (reply.status_code, "Percent-encode" in reply.text) == (400, True)
        assert client.get(f"{http2_server.origin}/allow").status_code == 200
    gateway.wait_for_log("not a valid URL")


@pytest.mark.parametrize(
    ("step", "status"),
    [
        ("REFUSED_STREAM", "started"),
        ("goaway before", "started"),
        ("goaway after", "unknown"),
        ("goaway in error", "unknown"),
        ("INTERNAL_ERROR", "unknown"),
        ("CANCEL", "unknown"),
    ],
)
def test_only_the_servers_own_word_makes_a_request_unsent(
    step, status, http2_server, gateway_for, key
):
    # The gateway may try once more by itself, if it had the connection from its pool.
    http2_server.exchanges[key] = [step, step]
    gateway = gateway_for(http2_server)
    assert post(http2_server, gateway.way, "/route", key).status == 502
    assert gateway.status_of(key) == status
    assert status == "started" or len(http2_server.seen[key]) == 1
    http2_server.exchanges[key] = ["200"]
    assert post(http2_server, gateway.way, "/route", key).status == (
        200 if status == "started" else 403
    )


def test_a_refused_read_is_tried_again(http2_server, gateway_for, key):
    http2_server.exchanges[key] = ["REFUSED_STREAM", "200"]
    way = gateway_for(http2_server).way
    assert curl(way, f"{http2_server.origin}/allow", "GET", [("X-Key", key)]).status == 200


@pytest.mark.parametrize("path", ["/allow", "/route"])
def test_an_early_answer_in_http2(path, http2_server, gateway_for, key):
    http2_server.exchanges[key] = ["413"]
    gateway = gateway_for(http2_server)
    assert post(http2_server, gateway.way, path, key, UPLOAD).status == 413
    assert gateway.status_of(key) == ("failed" if path == "/route" else None)


def signed_by_private_ca(directory, *ca_options):
    ca = certificate(directory, "ca", "-subj", "/CN=private", *ca_options)
    signing = ["-CA", ca, "-CAkey", ca.with_suffix(".key"), "-addext", "basicConstraints=CA:FALSE"]
    return ca, certificate(directory, "leaf", *signing)


@pytest.mark.parametrize("is_self_signed", [True, False])
def test_a_listed_certificate_needs_only_a_common_name(is_self_signed, tmp_path, gateway_for, key):
    ca, leaf = (
        [certificate(tmp_path, "own")] * 2 if is_self_signed else signed_by_private_ca(tmp_path)
    )
    server = Server(tls_context(leaf))
    server.exchanges[key] = Exchange("plain")
    assert post(server, Way(ca), "/direct", key).status == 200
    assert post(server, gateway_for(server, ca).way, "/route", key).status == 200


def test_a_common_name_does_not_escape_its_cas_constraints(tmp_path, gateway_for, key):
    constraint = "nameConstraints=critical,permitted;DNS:.corp.example"
    ca, leaf = signed_by_private_ca(tmp_path, "-addext", constraint)
    server = Server(tls_context(leaf))
    server.exchanges[key] = Exchange("plain")
    gateway = gateway_for(server, ca)
    assert post(server, gateway.way, "/route", key).status == 502
    assert gateway.status_of(key) == "started"


def expired(directory):
    path = directory / "expired.pem"
    command = (
        "faketime -f -10d openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost"
    )
    files = ["-keyout", path.with_suffix(".key"), "-out", path]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    return path


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ("unlisted", "upstream_ca"),
        ("other name", "connect_to"),
        ("expired", "renewed"),
        ("client certificate in TLS 1.3", "such a client_cert"),
        ("client certificate in TLS 1.3 and HTTP/2", "such a client_cert"),
        ("client certificate in TLS 1.2", "such a client_cert"),
        ("CBC", "no TLS version or cipher in common"),
    ],
)
def test_a_failed_handshake_is_unsent_and_explained(
    fault, advice, tmp_path, trusted, gateway_for, key
):
    make = {
        "unlisted": lambda: certificate(tmp_path, "own"),
        "other name": lambda: certificate(tmp_path, "own", "-subj", "/CN=other"),
        "expired": lambda: expired(tmp_path),
    }
    own = make.get(fault, lambda: trusted)()
    context = tls_context(own, "h2" if "HTTP/2" in fault else "http/1.1")
    if fault.startswith("client"):
        context.verify_mode = ssl.CERT_REQUIRED
    if fault == "CBC":
        context.set_ciphers("ECDHE-RSA-AES128-SHA256")
    if fault == "CBC" or "1.2" in fault:
        context.maximum_version = ssl.TLSVersion.TLSv1_2
    server = Server(context)
    gateway = gateway_for(server, trusted if fault == "unlisted" else own)
    for path, body in [("/allow", b"a=1"), *[("/route", b"a" * 500_000)] * 5]:
        reply = post(server, gateway.way, path, key, body)
        assert reply.header("continuum-refusal") == "upstream_unreachable", reply.body
        assert advice in reply.body.decode()
    assert (gateway.status_of(key), server.seen) == ("started", {})


def challenge(headers):
    if b"authorization" in headers:
        return sized()
    return sized(b'WWW-Authenticate: Digest realm="r", nonce="n"', line=b"HTTP/1.1 401 No")


def test_a_login_in_two_steps_works_or_is_explained(servers, gateway, key):
    server = servers["https"]
    server.exchanges[key] = Exchange("digest", challenge, ending="keep")

    def log_in(path, how):
        reply = post(server, gateway.way, path, key, f"id={key}".encode(), [how, "-u", "a:b"])
        return reply, [seen.body for seen in server.seen.pop(key, [])]

    for path in ["/allow", "/route"]:
        reply, bodies = log_in(path, "--digest")
        assert (reply.status, bodies) == (200, [b"", f"id={key}".encode()])
    reply, bodies = log_in("/keyed", "--digest")
    assert (reply.status, b"--anyauth" in reply.body, bodies) == (403, True, [])
    reply, bodies = log_in("/keyed", "--anyauth")
    assert (reply.header("continuum-status"), len(bodies)) == ("completed", 2)
