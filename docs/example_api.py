"""A pretend payment API on localhost:3000, for the tutorial and the guides.

POST /v1/charges makes a charge from a JSON or form body, and honours Idempotency-Key.
GET /v1/charges lists the charges, or with ?order_id=N those of one order.
POST /v1/refunds marks the one that its body names in `charge` as refunded.
Order 13 is unlucky: it is charged, and then the connection drops with no answer.
"""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

charges: list[dict[str, str]] = []
by_idempotency_key: dict[str, dict[str, str]] = {}


class Api(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        order = dict(parse_qsl(urlsplit(self.path).query)).get("order_id")
        found = [charge for charge in charges if order in (None, charge["order_id"])]
        self.answer({"data": found})

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        fields = json.loads(body) if body.startswith("{") else dict(parse_qsl(body))
        if self.path == "/v1/refunds":
            self.refund(str(fields.get("charge")))
            return
        key = self.headers.get("Idempotency-Key", "")
        if key in by_idempotency_key:
            self.answer(by_idempotency_key[key])
            return
        charge = {"id": f"ch_{len(charges) + 1}", "order_id": str(fields.get("order_id"))}
        charges.append(charge)
        if key:
            by_idempotency_key[key] = charge
        if charge["order_id"] != "13":
            self.answer(charge)

    def refund(self, charge_id: str) -> None:
        for charge in charges:
            if charge["id"] == charge_id:
                charge["refund"] = charge_id.replace("ch_", "re_")
                self.answer({"id": charge["refund"]})
                return
        self.send_error(404)

    def answer(self, value: object) -> None:
        body = json.dumps(value).encode() + b"\n"
        self.send_response_only(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    print("listening on http://localhost:3000", flush=True)
    HTTPServer(("127.0.0.1", 3000), Api).serve_forever()
