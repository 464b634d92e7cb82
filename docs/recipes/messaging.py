"""The tools that the recipes share. MESSAGING_URL is the service that delivers the messages."""

import json
import os
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def send_email(to: str, subject: str, body: str) -> str:
    """Send an email."""
    return post("/emails", {"to": to, "subject": subject, "body": body})


def post_message(channel: str, text: str) -> str:
    """Post a message in a chat channel."""
    return post("/chat", {"channel": channel, "text": text})


def post(path: str, fields: dict[str, str]) -> str:
    """Return the message's receipt, or the reason why there is none."""
    url = os.environ["MESSAGING_URL"] + path
    request = Request(url, json.dumps(fields).encode(), {"Content-Type": "application/json"})
    try:
        with urlopen(request, timeout=90) as response:
            return f"Sent, with the receipt {json.load(response)['id']}"
    except HTTPError as error:
        # The model needs the error's own words to decide what to do next.
        return f"Not confirmed ({error.code}): {error.read().decode()}"
