"""Each exchange goes directly, through an allow, through a route and as a replay. The client and the
server must see the same each time, apart from the differences that the manual lists."""

import gzip
from pathlib import Path

import pytest
from clients import Way, curl, curl_http1, curl_http2, python_requests
from exchanges import ALL, CUT_SHORT, EARLY

MANUAL = Path(__file__).parents[2] / "docs/reference/differences.md"
CLIENTS = {
    "curl": (curl, "https"),
    "curl in HTTP/1.1": (curl_http1, "http"),
    "curl in HTTP/2": (curl_http2, "http"),
    "requests": (python_requests, "https"),
}
OF_ONE_HOP = {"connection", "content-length", "proxy-connection", "transfer-encoding"}
OF_THE_GATEWAY = {"continuum-status", "idempotent-replayed"}

every_client = pytest.mark.parametrize("client_name", CLIENTS)


def every(exchanges):
    return pytest.mark.parametrize("exchange", exchanges, ids=lambda exchange: exchange.name)


def comparable(headers, ignored, keeps_case):
    kept = [(name, value) for name, value in headers if name.lower() not in ignored]
    spelt = [(name if keeps_case else name.lower(), value) for name, value in kept]
    return sorted(spelt, key=lambda header: header[0].lower())


class Trial:
    def __init__(self, client_name, exchange, servers, key):
        self.client, scheme = CLIENTS[client_name]
        self.server = servers[scheme]
        self.exchange = exchange
        self.key = key
        self.server.exchanges[key] = exchange

    def send(self, way, prefix):
        """Returns the reply, and the requests that reached the server meanwhile."""
        exchange = self.exchange
        url = f"{self.server.origin}/{prefix}".encode() + exchange.target
        body = exchange.body and exchange.body.replace(b"KEY", self.key.encode())
        headers = [("X-Key", self.key), *exchange.headers]
        reply = self.client(way, url, exchange.method, headers, body)
        return reply, self.server.seen.pop(self.key, [])

    def assert_same_reply(self, reply, direct, also_ignored=()):
        ignored = {*OF_ONE_HOP, *OF_THE_GATEWAY, *self.exchange.differing, *also_ignored}
        keeps_case = reply.version != "2"
        assert (reply.status, reply.body) == (direct.status, direct.body)
        expected = comparable(direct.headers, ignored, keeps_case)
        assert comparable(reply.headers, ignored, keeps_case) == expected

    def assert_same_request(self, seen, direct, prefix):
        target = direct.target.removeprefix(b"/direct")
        if target == self.exchange.target:
            target = self.exchange.arrives_as or target
        assert seen.target == f"/{prefix}".encode() + target
        assert (seen.method, seen.body) == (direct.method, direct.body)
        ignored = {name.encode() for name in OF_ONE_HOP}
        keeps_case = self.client is not curl_http2
        expected = comparable(direct.headers, ignored, keeps_case)
        assert comparable(seen.headers, ignored, keeps_case) == expected


@every(ALL)
def test_an_exchange_is_the_same_through_the_gateway(exchange, servers, gateway, trusted, key):
    if exchange.manual:
        assert exchange.manual in " ".join(MANUAL.read_text().split())
    compared = [
        compare(Trial(name, exchange, servers, f"{key}{number}"), gateway, Way(trusted))
        for number, name in enumerate(CLIENTS)
    ]
    assert any(compared), "no client manages this exchange directly"


def compare(trial, gateway, direct_way):
    """Returns False if the client cannot have the exchange even directly."""
    print(trial.client.__name__)
    exchange = trial.exchange
    direct, direct_seen = trial.send(direct_way, "direct")
    if direct is None or direct.status < 200:
        return False
    if exchange.refusal:
        start = gateway.log_length()
        refused, _ = trial.send(gateway.way, exchange.route)
        assert refused.header("continuum-refusal") == exchange.refusal
        gateway.wait_for_log(exchange.refusal, start)
        assert gateway.status_of(trial.key) == exchange.status
        return True
    for prefix in ["allow", exchange.route]:
        reply, [seen] = trial.send(gateway.way, prefix)
        trial.assert_same_reply(reply, direct)
        trial.assert_same_request(seen, direct_seen[0], prefix)
    assert reply.header("continuum-status") == exchange.status
    if exchange.status == "completed":
        replay, seen = trial.send(gateway.way, exchange.route)
        assert (replay.header("idempotent-replayed"), seen) == ("true", [])
        # A replay is decompressed for a client that did not ask for compression.
        if replay.header("content-encoding") == direct.header("content-encoding"):
            trial.assert_same_reply(replay, direct, ["set-cookie"])
        else:
            assert replay.body == gzip.decompress(direct.body)
    return True


@every_client
@every(EARLY)
def test_an_early_answer_is_never_lost(client_name, exchange, servers, gateway, key):
    for number in range(3):
        trial = Trial(client_name, exchange, servers, f"{key}{number}")
        status = int(exchange.response.split()[1])
        assert trial.send(gateway.way, "allow")[0].status == status
        reply, _ = trial.send(gateway.way, "route")
        assert (reply.status, reply.header("continuum-status")) == (status, exchange.status)


@every_client
@every(CUT_SHORT)
def test_a_part_is_never_taken_for_the_whole(client_name, exchange, servers, gateway, trusted, key):
    trial = Trial(client_name, exchange, servers, key)
    for way, prefix in [(Way(trusted), "direct"), (gateway.way, "allow"), (gateway.way, "route")]:
        assert trial.send(way, prefix)[0] is None
    repeated, seen = trial.send(gateway.way, "route")
    assert (repeated.header("continuum-refusal"), seen) == ("already_completed", [])
