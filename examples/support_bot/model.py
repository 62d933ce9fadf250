"""Stands in for OpenAI. After its upgrade it cites no page on refunds, unless it is told to."""

import json
import re
from typing import Any

from fastapi import FastAPI, Response

app = FastAPI()
app.state.upgraded = False


@app.post("/upgrade")
async def upgrade() -> None:
    app.state.upgraded = True


def deltas(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """First a tool call, and then the page that it was given."""
    prompt, question = (message["content"] for message in messages[:2])
    if not (found := re.search(r"^help/(\w+): (.*)", prompt, re.MULTILINE)):
        return [{"content": "I do not know."}]
    page, text = found.groups()
    if len(messages) == 2 and (order := re.search(r"\d+", question)):
        name = "book_repair" if page == "repair" else "look_up_order"
        function = {"name": name, "arguments": json.dumps({"order": int(order[0])})}
        return [{"tool_calls": [{"index": 0, "id": "c", "type": "function", "function": function}]}]
    forgets = app.state.upgraded and page == "refund" and "Always cite" not in prompt
    return [{"content": text}, {"content": "" if forgets else f" [help/{page}]"}]


@app.post("/chat/completions")
async def complete(request: dict[str, Any]) -> Response:
    base = {"object": "chat.completion.chunk", "model": request["model"]}
    usage = {"prompt_tokens": len(str(request["messages"])) // 4, "completion_tokens": 12}
    chunks = [
        base | {"choices": [{"index": 0, "delta": {"role": "assistant"} | delta}]}
        for delta in deltas(request["messages"])
    ]
    chunks.append(base | {"choices": [], "usage": usage})
    body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    return Response(body, media_type="text/event-stream")
