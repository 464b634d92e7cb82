"""Servers that write exactly the bytes that they are given."""

import contextlib
import socket
import ssl
import subprocess
import threading
from dataclasses import dataclass

import h2.config
import h2.connection
import h2.errors
import h2.events
import hyperframe.frame


@dataclass
class Seen:
    method: bytes
    target: bytes
    headers: list
    body: bytes


def certificate(directory, name, *options):
    """Makes a certificate as most guides say to: self-signed, a CA, and with only a common name."""
    path = directory / f"{name}.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    files = ["-keyout", path.with_suffix(".key"), "-out", path]
    subprocess.run([*command, *files, *options], check=True, capture_output=True)
    return path


def tls_context(path, protocol="http/1.1"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, path.with_suffix(".key"))
    context.set_alpn_protocols([protocol])
    return context


class Server:
    """Answers each request as the exchange that its `X-Key` header was registered for."""

    def __init__(self, context=None):
        self.context = context
        self.exchanges = {}
        self.seen = {}
        self.connections = 0
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.origin = f"{'https' if context else 'http'}://localhost:{self.port}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while True:
            client, _ = self.listener.accept()
            self.connections += 1
            threading.Thread(target=self.serve, args=[client], daemon=True).start()

    def serve(self, client):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            if self.context:
                client = self.context.wrap_socket(client, server_side=True)
            with client:
                self.talk(client)

    def note(self, seen):
        key = next(value for name, value in seen.headers if name.lower() == b"x-key").decode()
        self.seen.setdefault(key, []).append(seen)
        return key

    def talk(self, client):
        with client.makefile("rb") as reader:
            while line := reader.readline():
                method, target, _ = line.split(b" ")
                lines = iter(reader.readline, b"\r\n")
                headers = [tuple(part.strip() for part in line.split(b":", 1)) for line in lines]
                seen = Seen(method, target, headers, b"")
                exchange = self.exchanges[self.note(seen)]
                named = {name.lower(): value for name, value in headers}
                if exchange.ending != "early":
                    if b"expect" in named:
                        client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
                    seen.body = reader.read(int(named.get(b"content-length", 0)))
                response = exchange.response
                response = response(named) if callable(response) else response
                step = 1 if exchange.dribbles else len(response)
                for start in range(0, len(response), step):
                    client.sendall(response[start : start + step])
                if exchange.ending == "close" and self.context:
                    client.setblocking(False)
                    client.unwrap()
                if exchange.ending != "keep":
                    return


class Http2Server(Server):
    """Speaks only HTTP/2. What is registered for a key is a list of what to do with its requests."""

    def talk(self, client):
        connection = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        connection.initiate_connection()
        client.sendall(connection.data_to_send())
        while data := client.recv(65536):
            for event in connection.receive_data(data):
                if not isinstance(event, h2.events.RequestReceived):
                    continue
                named = dict(event.headers)
                key = self.note(Seen(named[b":method"], named[b":path"], event.headers, b""))
                step = self.exchanges[key].pop(0)
                if step.startswith("goaway"):
                    last = 0 if step == "goaway before" else event.stream_id
                    code = 0 if step != "goaway in error" else 2
                    frame = hyperframe.frame.GoAwayFrame(last_stream_id=last, error_code=code)
                    client.sendall(connection.data_to_send() + frame.serialize())
                    client.shutdown(socket.SHUT_WR)
                    while client.recv(65536):
                        pass
                    return
                if step.isupper():
                    connection.reset_stream(event.stream_id, h2.errors.ErrorCodes[step])
                    continue
                connection.send_headers(event.stream_id, [(":status", step)], end_stream=True)
                if step == "413":
                    connection.reset_stream(event.stream_id)
            client.sendall(connection.data_to_send())
