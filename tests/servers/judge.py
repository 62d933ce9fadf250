import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.servers.server import HOST


@dataclass
class Raw:
    """A reply that is not a completion. With `drip`, its body never ends."""

    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    drip: bool = False


@dataclass
class Call:
    path: str
    headers: dict
    body: dict
    time: float

    @property
    def evidence(self):
        return json.loads(self.body["messages"][-1]["content"])


def by_output(evidence):
    """Passes an answer unless it says `bad`, and quotes it, as judges do."""
    label = "no" if "bad" in evidence["output"] else "yes"
    return json.dumps({"reason": f"It says {evidence['output']}", "label": label})


class JudgeEndpoint:
    """An OpenAI-compatible endpoint. `answer(evidence)` gives the message's text, or a Raw.

    While `gate` is clear, requests hang.
    """

    def __init__(self):
        self.answer, self.model, self.finish_reason = by_output, "judge-1", "stop"
        self.usage = {"prompt_tokens": 100, "completion_tokens": 10}
        self.calls, self.most_at_once, self._at_once = [], 0, 0
        self.gate, self._lock = threading.Event(), threading.Lock()
        self.gate.set()
        endpoint = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["content-length"])))
                headers = {name.lower(): value for name, value in self.headers.items()}
                reply = endpoint._reply(Call(self.path, headers, body, time.time()))
                self.send_response(reply.status)
                for name, value in reply.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.body)
                while reply.drip:
                    self.wfile.write(b" ")
                    time.sleep(0.02)

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

            def handle_error(self, *_):
                pass  # A client may hang up first.

        self._server = Server((HOST, 0), Handler)
        self.url = f"http://{HOST}:{self._server.server_port}/v1"

    def criterion(self, **settings):
        own = {"type": "judge", "url": self.url, "model": "judge", "question": "Is it good?"}
        return own | {"evidence": ["output"]} | settings

    def _reply(self, call):
        with self._lock:
            self.calls.append(call)
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        self.gate.wait()
        said = self.answer(call.evidence)
        with self._lock:
            self._at_once -= 1
        if isinstance(said, Raw):
            return said
        model = self.model(call.evidence) if callable(self.model) else self.model
        choice = {"message": {"content": said}, "finish_reason": self.finish_reason}
        completion = {"model": model, "choices": [choice], "usage": self.usage}
        return Raw(body=json.dumps(completion).encode())

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.gate.set()
        self._server.shutdown()
        self._server.server_close()
