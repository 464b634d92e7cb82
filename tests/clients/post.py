"""Posts an order with the client that is named first, and prints what the gateway said of it."""

import asyncio
import sys

name, url, order = sys.argv[1:]
body = {"order": order}


def show(status, headers):
    print(status, headers.get("Continuum-Refusal", "") + headers.get("Idempotent-Replayed", ""))


async def with_aiohttp():
    import aiohttp

    async with aiohttp.ClientSession(trust_env=True) as session:
        response = await session.post(url, json=body)
        show(response.status, response.headers)


if name == "aiohttp":
    asyncio.run(with_aiohttp())
elif name == "requests":
    import requests

    response = requests.post(url, json=body)
    show(response.status_code, response.headers)
else:
    import httpx

    context = httpx.create_ssl_context()
    if name == "httpx-http2":
        # A client that offers both versions gets the upstream's, which is HTTP/1.1 here.
        context.set_alpn_protocols(["h2"])
        context.set_alpn_protocols = lambda _: None
    response = httpx.Client(http2=name == "httpx-http2", verify=context).post(url, json=body)
    assert (response.http_version == "HTTP/2") == (name == "httpx-http2" and "https:" in url)
    show(response.status_code, response.headers)
