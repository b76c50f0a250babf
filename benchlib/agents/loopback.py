"""The loopback HTTP server through which an agent's program reaches its hooks, its model and the server."""

import json
import secrets
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

# Answers a JSON request. None means that it needs no answer.
Endpoint = Callable[[dict[str, Any]], dict[str, Any] | None]


class Reply(NamedTuple):
    status: HTTPStatus
    body: bytes = b""
    content_type: str = "application/json"


def serve(endpoint: Endpoint) -> AbstractContextManager[str]:
    """Gives the endpoint's URL, whose path no other user of the machine can guess."""

    def answer(path: str, headers: Mapping[str, str], body: bytes) -> Reply:
        result = endpoint(json.loads(body))
        return (
            Reply(HTTPStatus.ACCEPTED)
            if result is None
            else Reply(HTTPStatus.OK, json.dumps(result).encode())
        )

    return serve_bytes(answer)


@contextmanager
def serve_bytes(answer: Callable[[str, Mapping[str, str], bytes], Reply]) -> Iterator[str]:
    """Likewise. `answer` gets the path below that URL, the headers and the body of each POST."""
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
            self.reply(Reply(HTTPStatus.METHOD_NOT_ALLOWED))

        def do_POST(self) -> None:
            if not self.path.startswith(secret_path):
                self.send_error(HTTPStatus.NOT_FOUND)
                return
            length = int(self.headers.get("content-length", 0))
            body = self.rfile.read(length)
            if len(body) < length:
                raise ConnectionAbortedError
            self.reply(answer(self.path.removeprefix(secret_path), dict(self.headers), body))

        def reply(self, reply: Reply) -> None:
            self.send_response(reply.status)
            self.send_header("content-type", reply.content_type)
            self.send_header("content-length", str(len(reply.body)))
            self.end_headers()
            self.wfile.write(reply.body)

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{secret_path}"
        finally:
            server.shutdown()
