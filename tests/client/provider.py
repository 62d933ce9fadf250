"""Stands in for OpenAI and Anthropic. It calls a tool, and answers once it has the result."""

import json
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOOL, ARGUMENTS, TEXT = "delete_account", '{"id": 7}', "It is gone."
INPUT_TOKENS, OUTPUT_TOKENS = (100, 130), (10, 20)
"""Of the first call and of the second."""


def chat(turn, model, streamed):
    call = {"id": "c1", "type": "function", "function": {"name": TOOL, "arguments": ARGUMENTS}}
    message = {"role": "assistant", "content": TEXT if turn else None}
    usage = {"prompt_tokens": INPUT_TOKENS[turn], "completion_tokens": OUTPUT_TOKENS[turn]}
    usage["total_tokens"] = sum(usage.values())
    base = {"id": f"chatcmpl-{uuid.uuid4().hex}", "model": model, "created": 1}
    end = {"index": 0, "finish_reason": "stop" if turn else "tool_calls"}
    if not streamed:
        choice = end | {"message": message | ({} if turn else {"tool_calls": [call]})}
        return base | {"object": "chat.completion", "choices": [choice], "usage": usage}
    deltas = [{"content": c} for c in TEXT] if turn else [{"tool_calls": [call | {"index": 0}]}]
    base["object"] = "chat.completion.chunk"
    return [
        *(base | {"choices": [{"index": 0, "delta": {"role": "assistant"} | d}]} for d in deltas),
        base | {"choices": [end | {"delta": {}}]},
        base | {"choices": [], "usage": usage},
    ]


def message(turn, model, streamed):
    tool = {"type": "tool_use", "id": "c1", "name": TOOL, "input": json.loads(ARGUMENTS)}
    block = {"type": "text", "text": TEXT} if turn else tool
    usage = {"input_tokens": INPUT_TOKENS[turn], "output_tokens": OUTPUT_TOKENS[turn]}
    base = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": model}
    end = {"stop_reason": "end_turn" if turn else "tool_use", "stop_sequence": None}
    if not streamed:
        return base | end | {"content": [block], "usage": usage}
    text = {"type": "text_delta", "text": TEXT}
    delta = text if turn else {"type": "input_json_delta", "partial_json": ARGUMENTS}
    blank = block | ({"text": ""} if turn else {"input": {}})
    begun = base | {"content": [], "usage": usage | {"output_tokens": 1}}
    return [
        {"type": "message_start", "message": begun},
        {"type": "content_block_start", "index": 0, "content_block": blank},
        {"type": "ping"},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": {"output_tokens": usage["output_tokens"]}},
        {"type": "message_stop"},
    ]


class Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        make = message if "/messages" in self.path else chat
        turn = sum(said["role"] != "system" for said in asked["messages"]) > 1
        reply = make(turn, asked["model"], streamed := asked.get("stream"))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if streamed else "application/json")
        self.end_headers()
        if not streamed:
            self.wfile.write(json.dumps(reply).encode())
            return
        for event in reply:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n" * (make is chat))

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
