"""Odd but real exchanges, each of which some client can have with its server directly."""

import gzip
from dataclasses import dataclass, field

OK = b'{"ok": true, "id": "r1"}'
LENGTH = b"Content-Length: %d" % len(OK)
CHUNKS = b"%x\r\n%s\r\n0\r\n\r\n" % (len(OK), OK)
CHUNKED = b"Transfer-Encoding: chunked"
JSON = ("Content-Type", "application/json")
FORM = ("Content-Type", "application/x-www-form-urlencoded")
UPLOAD = b"x" * (8 << 20)


def reply(*headers, line=b"HTTP/1.1 200 OK", body=OK, end=b"\r\n"):
    return end.join([line, *headers, b"", b""]) + body


def sized(*headers, body=OK, **more):
    return reply(*headers, b"Content-Length: %d" % len(body), body=body, **more)


@dataclass
class Exchange:
    name: str
    response: bytes = sized()
    method: str = "POST"
    target: bytes = b""
    headers: list = field(default_factory=list)
    # A route reads `KEY` in a body as a key that is new for each test.
    body: bytes | None = b"a=1"
    # How the server ends: "close", "cut" (with no TLS close_notify), "keep" or "early".
    ending: str = "close"
    # Whether the server writes one byte at a time.
    dribbles: bool = False
    # "route" takes its key from a header. "keyed" takes it from the body, and reads the response.
    route: str = "route"
    status: str = "completed"
    # The gateway's refusal, if it has one.
    refusal: str | None = None
    # The target that the server gets from the gateway, if that is not the one that was typed.
    arrives_as: bytes | None = None
    # Response headers that the gateway leaves out or rewrites.
    differing: tuple = ()
    # The words in which the manual describes a difference.
    manual: str | None = None


def unreadable(name, response, manual):
    return Exchange(name, response, refusal="upstream_failed", status="unknown", manual=manual)


HEADS = [
    Exchange("plain"),
    Exchange("kept alive", ending="keep"),
    Exchange("dribbled", reply(CHUNKED, body=CHUNKS), dribbles=True),
    Exchange("space before a colon", sized(b"X-Note : hi"), differing=("x-note",)),
    Exchange("space before the colon of the length", reply(b"Content-Length : %d" % len(OK))),
    Exchange("no space after a colon", sized(b"X-Note:hi")),
    Exchange("tabs around a value", sized(b"X-Note:\thi\t ")),
    Exchange("empty value", sized(b"X-Note:")),
    Exchange("120 headers", sized(*[b"X-%d: v" % n for n in range(120)])),
    Exchange("900 headers", sized(*[b"X-%d: v" % n for n in range(900)])),
    Exchange("header of 40 kB", sized(b"X-Note: " + b"v" * 40_000)),
    Exchange("repeated header", sized(b"X-Note: a", b"X-Other: b", b"X-Note: c")),
    Exchange("folded header", sized(b"X-Note: a", b"  b"), differing=("x-note",), manual="folded"),
    Exchange("bare line feeds", sized(b"X-Note: hi", end=b"\n")),
    Exchange("Latin-1 value", sized(b"X-Note: caf\xe9")),
    Exchange("UTF-8 value", sized("X-Note: café".encode())),
    Exchange("underscore in a name", sized(b"X_Note: hi")),
    Exchange("spelt names", sized(b"X-Request-ID: 1", b"ETag: 2", b"x-lower: 3", b"X-UPPER: 4")),
    Exchange("space in a name", sized(b"X Note: hi"), differing=("x note",), manual="not a header"),
    Exchange(
        "control byte", sized(b"X-Note: a\x01b"), differing=("x-note",), manual="not a header"
    ),
    Exchange("line with no colon", sized(b"Warning from PHP"), manual="not a header"),
    Exchange("no reason", sized(line=b"HTTP/1.1 200")),
    Exchange("empty reason", sized(line=b"HTTP/1.1 200 ")),
    Exchange("Latin-1 reason", sized(line=b"HTTP/1.1 201 Cr\xe9\xe9")),
    Exchange("two spaces in the status line", sized(line=b"HTTP/1.1  200  OK")),
    Exchange("no space before the reason", sized(line=b"HTTP/1.1 200OK")),
    Exchange("HTTP/1.0", sized(line=b"HTTP/1.0 200 OK")),
    Exchange("HTTP/1.0 kept alive", sized(b"Connection: Keep-Alive", line=b"HTTP/1.0 200 OK")),
    Exchange("HTTP/1.0 in chunks", reply(CHUNKED, line=b"HTTP/1.0 200 OK", body=CHUNKS)),
    Exchange("HTTP/1.2", sized(line=b"HTTP/1.2 200 OK")),
    Exchange("status 299", sized(line=b"HTTP/1.1 299 Odd")),
    Exchange("status 999", sized(line=b"HTTP/1.1 999 Denied"), status="unknown"),
    Exchange("status 418", sized(line=b"HTTP/1.1 418 Teapot"), status="failed"),
    Exchange("unasked 100", b"HTTP/1.1 100 Continue\r\n\r\n" + sized()),
    Exchange(
        "102 and 103",
        b"HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
        + sized(b"X-Request-ID: 1"),
        manual="1xx",
    ),
    Exchange("cookies", sized(b"Set-Cookie: a=1", b"Set-Cookie: b=2"), manual="`Set-Cookie`"),
    unreadable("1,100 headers", sized(*[b"X-%d: v" % n for n in range(1100)]), "1,000 headers"),
]

LENGTHS = [
    Exchange("length twice", reply(LENGTH, LENGTH)),
    Exchange("length as a list", reply(LENGTH + b", %d" % len(OK))),
    Exchange("length with zeros", reply(b"Content-Length: 00%d" % len(OK))),
    Exchange("length and chunks", reply(b"Content-Length: 3", CHUNKED, body=CHUNKS)),
    Exchange("more than the length", sized() + b"\r\n", ending="keep"),
    Exchange("204 with a length", reply(LENGTH, line=b"HTTP/1.1 204 No Content", body=b"")),
    Exchange("204 in chunks", reply(CHUNKED, line=b"HTTP/1.1 204 No Content", body=b"")),
    Exchange("no length", reply()),
    Exchange("no length or close_notify", reply(), ending="cut"),
    Exchange("HTTP/1.0 with no close_notify", reply(line=b"HTTP/1.0 200 OK"), ending="cut"),
    Exchange("nothing but a head", reply(body=b""), ending="cut"),
    Exchange("identity", reply(b"Transfer-Encoding: identity")),
    Exchange("Chunked", reply(b"Transfer-Encoding: Chunked", body=CHUNKS)),
    Exchange("chunk extensions", reply(CHUNKED, body=b"0002 ;a=b\r\nhi\r\n0;last\r\n\r\n")),
    Exchange("unannounced trailer", reply(CHUNKED, body=b"2\r\nhi\r\n0\r\nSum: 1\r\n\r\n")),
    Exchange("unasked gzip", sized(b"Content-Encoding: gzip", body=gzip.compress(OK))),
    Exchange("charset as a coding", sized(b"Content-Encoding: UTF-8")),
    unreadable("two lengths", reply(b"Content-Length: 3", LENGTH), "lengths that differ"),
    unreadable("length in words", reply(b"Content-Length: unknown"), "not a number"),
]

# No client may take one of these for a whole response.
CUT_SHORT = [
    Exchange("half of the length", sized()[:-5], ending="cut"),
    Exchange("half of the chunks", reply(CHUNKED, body=CHUNKS)[:-8], ending="cut"),
]

TOO_LARGE = b"HTTP/1.1 413 Too Large"
EARLY = [
    Exchange(name, response, body=UPLOAD, ending="early", status=status)
    for name, response, status in [
        ("early 413", sized(b"Connection: close", line=TOO_LARGE), "failed"),
        ("early 413 kept alive", sized(line=TOO_LARGE), "failed"),
        ("early 401", sized(line=b"HTTP/1.1 401 Unauthorized"), "started"),
    ]
]

ESCAPED = "percent-encoded"
TARGETS = [
    Exchange("angle", target=b"?q=stars:>100", arrives_as=b"?q=stars:%3E100", manual=ESCAPED),
    Exchange("quotes", target=b'?q="a"', arrives_as=b"?q=%22a%22", manual=ESCAPED),
    Exchange("angles in a path", target=b"/<`a`>", arrives_as=b"/%3C%60a%60%3E", manual=ESCAPED),
    Exchange("Latin-1 query", target=b"?q=caf\xe9", arrives_as=b"?q=caf%E9", manual=ESCAPED),
    Exchange("UTF-8 query", target="?q=café".encode()),
    Exchange("brackets", target=b"?a[]=1&b={c}|^`d`\\"),
    Exchange("bare percent", target=b"?q=100%&r=%zz"),
    Exchange("empty parameters", target=b"?&="),
    Exchange("two question marks", target=b"?a=b?c=/d;e"),
    Exchange("OData", target=b"/Users('a@b.c')/$value,x=*"),
    Exchange("long query", target=b"?q=" + b"a" * 7000),
]

REQUESTS = [
    Exchange(
        "SOAPAction", headers=[("SOAPAction", '"urn:a"'), ("x-lower", "b"), ("X-API-KEY2", "c")]
    ),
    Exchange("Latin-1 header", headers=[("X-Note", "caf\xe9")]),
    Exchange("underscore in a header", headers=[("api_version", "1")]),
    Exchange("long cookie", headers=[("Cookie", "a=" + "b" * 7000)]),
    Exchange("Expect", headers=[("Expect", "100-continue")]),
    Exchange("no body", body=None),
    Exchange("DELETE with a body", method="DELETE"),
    Exchange("GET with a body", method="GET"),
    Exchange("PROPFIND", method="PROPFIND"),
    Exchange(
        "110 request headers",
        headers=[(f"X-{n}", "v") for n in range(110)],
        refusal="too_large",
        status=None,
        manual="100 headers",
    ),
]

HALF_AN_EMOJI = b'{"id": "KEY", "note": "a\\ud83d", "more": ["\\ude00\\n", 1]}'
BODIES = [
    Exchange("half an emoji", headers=[JSON], body=HALF_AN_EMOJI, route="keyed"),
    Exchange("JSON Lines", headers=[("Content-Type", "")], body=b'{"a": 1}\n{"a": 2}\n'),
    Exchange("JSON Lines as JSON", headers=[JSON], body=b'{"a": 1}\n{"a": 2}\n'),
    Exchange("JSON Lines as a form", headers=[FORM], body=b'{"a": 1}\n{"a": 2}\n'),
    Exchange("NaN", headers=[JSON], body=b'{"a": NaN,}'),
    Exchange("Latin-1 JSON", headers=[JSON], body=b'{"a": "caf\xe9"}'),
    Exchange("Latin-1 form", headers=[FORM], body=b"a=caf%E9&%E9=b"),
    Exchange("Latin-1 beside the key", headers=[FORM], body=b"id=KEY&a=%E9\xe9", route="keyed"),
    Exchange("bytes as a form", headers=[FORM], body=bytes(range(256))),
    *[
        Exchange(name, response, headers=[JSON], body=b'{"id": "KEY"}', route="keyed")
        for name, response in [
            ("half an emoji in a reply", sized(body=b'{"ok": true, "note": "\\ud83d"}')),
            ("Latin-1 in a reply", sized(body=b'{"ok": true, "note": "caf\xe9"}')),
            ("reply with a BOM", sized(body=b"\xef\xbb\xbf" + OK)),
            ("reply labelled as HTML", sized(b"Content-Type: text/html")),
            ("reply with two labels", sized(b"Content-Type: a/b", b"Content-Type: text/json")),
        ]
    ],
    Exchange(
        "half an emoji in the key",
        headers=[JSON],
        body=b'{"id": "KEY\\ud83d"}',
        route="keyed",
        refusal="key_unavailable",
        status=None,
        manual="half of a surrogate pair",
    ),
]

ALL = HEADS + LENGTHS + EARLY + TARGETS + REQUESTS + BODIES
