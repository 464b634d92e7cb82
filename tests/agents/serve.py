"""Serves the rewording model, an email service and a chat service, and prints its loopback port.

Each request is a step of the task, with a name such as `model call 2`, `email to ada@example.com`
or `message in #billing`. A test follows and holds the steps through these calls:

    GET  /test/arrivals   lists the steps that have arrived, in order, with each one's reply id
    POST /test/hold       holds the next request for {"step", "mid_stream"}, before its reply or
                          halfway through its stream
    GET  /test/held       says whether that request is being held, after waiting briefly for it
    POST /test/release    lets the request go on, and returns once its whole reply is written
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from model import APIS, decide, new_id


class Hold:
    def __init__(self, step=None, mid_stream=False):
        self.step = step
        self.mid_stream = mid_stream
        self.reached = threading.Event()
        self.released = threading.Event()
        self.replied = threading.Event()


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.arrivals = []
        self.hold = Hold()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_request(self, *_):
        pass

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            # Clients are killed on purpose.
            pass

    def do_GET(self):
        match self.path:
            case "/test/arrivals":
                self.send_json(self.server.arrivals)
            case "/test/held":
                self.send_json(self.server.hold.reached.wait(0.25))
            case _:
                self.send_error(404)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        match urlsplit(self.path).path:
            case "/test/hold":
                self.server.hold = Hold(**request)
                self.send_json(True)
            case "/test/release":
                self.server.hold.released.set()
                self.send_json(self.server.hold.replied.wait(30))
            case "/emails":
                self.answer(f"email to {request['to']}", {"id": new_id("email")})
            case "/chat":
                self.answer(f"message in {request['channel']}", {"id": new_id("chat")})
            case path if path in APIS:
                self.ask_model(APIS[path], request)
            case _:
                self.send_error(404)

    def ask_model(self, api, request):
        tool_results = api.tool_results(request)
        decision = decide(request, tool_results)
        reply = api.reply(request, decision)
        events = list(api.events(request, reply, decision)) if request.get("stream") else None
        self.answer(f"model call {len(tool_results) + 1}", reply, events)

    def answer(self, step, reply, events=None):
        """Counts the step, and sends its reply: as `events` if there are any, or else whole."""
        self.server.arrivals.append([step, reply["id"]])
        hold = self.server.hold
        is_held = hold.step == step and not hold.reached.is_set()

        def pause(mid_stream):
            if is_held and hold.mid_stream == mid_stream:
                hold.reached.set()
                hold.released.wait()

        try:
            pause(mid_stream=False)
            if events is None:
                self.send_json(reply)
                return
            self.send_head("text/event-stream", "Transfer-Encoding", "chunked")
            middle = len(events) // 2
            self.send_chunks(events[:middle])
            pause(mid_stream=True)
            self.send_chunks([*events[middle:], ""])
        finally:
            if is_held:
                hold.replied.set()

    def send_head(self, content_type, *framing):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header(*framing)
        self.end_headers()

    def send_json(self, value):
        body = json.dumps(value).encode()
        self.send_head("application/json", "Content-Length", str(len(body)))
        self.wfile.write(body)

    def send_chunks(self, chunks):
        for chunk in map(str.encode, chunks):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))


server = Server()
print(server.server_port, flush=True)
server.serve_forever()
