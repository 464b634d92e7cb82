"""The tool that the recipes share. It knows nothing of the gateway but its refusals."""

import json
import sys
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def charge(order: int, amount: int) -> str:
    """Charge an order, and give the receipt or the reason why there is none."""
    body = json.dumps({"order": order, "amount": amount}).encode()
    request = Request(sys.argv[1], body, {"Content-Type": "application/json"})
    try:
        with urlopen(request, timeout=90) as response:
            return f"Charged, with the receipt {json.load(response)['id']}"
    except HTTPError as error:
        # A refusal says whether the charge may have been made, and what to do. The model needs both.
        return f"Not confirmed ({error.code}): {error.read().decode()}"
