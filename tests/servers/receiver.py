import json
import threading
import time
from dataclasses import dataclass
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.servers.server import HOST, wait_until


@dataclass
class Request:
    path: str
    headers: dict
    body: bytes
    time: float

    @cached_property
    def json(self):
        return json.loads(self.body)


class HookReceiver:
    """Records each POST, and answers with the next of `replies`, then with `status`.

    A reply is a status, or a status and headers. While `gate` is clear, requests hang.
    """

    def __init__(self):
        self.requests, self.replies, self.status = [], [], 200
        self.gate = threading.Event()
        self.gate.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                headers = {name.lower(): value for name, value in self.headers.items()}
                reply = receiver.replies.pop(0) if receiver.replies else receiver.status
                receiver.requests.append(Request(self.path, headers, body, time.time()))
                receiver.gate.wait()
                status, extra = reply if isinstance(reply, tuple) else (reply, {})
                self.send_response(status)
                for name, value in extra.items():
                    self.send_header(name, value)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((HOST, 0), Handler)
        self._server.handle_error = lambda *_: None  # A sender may hang up first.
        self.url = f"http://{HOST}:{self._server.server_port}"

    def wait_for(self, count):
        wait_until(lambda: len(self.requests) >= count)
        return self.requests

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.gate.set()
        self._server.shutdown()
        self._server.server_close()
