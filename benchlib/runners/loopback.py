"""The loopback HTTP server through which a client reaches its hooks and the server under test."""

import json
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

# Answers a JSON request. None means that it needs no answer.
Endpoint = Callable[[dict[str, Any]], dict[str, Any] | None]


@contextmanager
def serve(endpoint: Endpoint) -> Iterator[str]:
    """Gives the endpoint's URL, whose path no other user of the machine can guess."""
    secret_path = f"/{secrets.token_hex(16)}"

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with suppress(ConnectionError):  # A client is ended with its requests open.
                super().handle()

        def log_message(self, format: str, *args: object) -> None:
            pass

        def do_GET(self) -> None:
            self.reply(HTTPStatus.METHOD_NOT_ALLOWED)

        def do_POST(self) -> None:
            if self.path != secret_path:
                self.send_error(HTTPStatus.NOT_FOUND)
                return
            length = int(self.headers.get("content-length", 0))
            body = self.rfile.read(length)
            if len(body) < length:
                raise ConnectionAbortedError
            answer = endpoint(json.loads(body))
            if answer is None:
                self.reply(HTTPStatus.ACCEPTED)
            else:
                self.reply(HTTPStatus.OK, json.dumps(answer).encode())

        def reply(self, status: HTTPStatus, body: bytes = b"") -> None:
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{secret_path}"
        finally:
            server.shutdown()
