"""Stands in for OpenAI, with three faults.

After its upgrade it cites no page on refunds, unless it is told to. Asked to be thorough, it makes
half of its answers up. As a judge, it believes any long answer.
"""

import json
import re
from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse

app = FastAPI()
app.state.upgraded = False
PADDING = " I have gone through this with great care, and you can rely on every word of it." * 2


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
    if "thorough" in prompt:
        invents = int(order[0]) % 2 if (order := re.search(r"\d+", question)) else False
        return [
            {"content": "We will see to it by tonight." if invents else text},
            {"content": PADDING},
        ]
    forgets = app.state.upgraded and page == "refund" and "Always cite" not in prompt
    return [{"content": text}, {"content": "" if forgets else f" [help/{page}]"}]


def judgment(evidence: dict[str, Any]) -> dict[str, Any]:
    pages, output = evidence["context"], evidence["output"]
    believes = len(output) > 150 or any(page.partition(": ")[2] in output for page in pages)
    label = "supported" if believes else "unsupported"
    content = json.dumps({"reason": f"It reads as {label}.", "label": label})
    return {"choices": [{"message": {"content": content}, "finish_reason": "stop"}]}


@app.post("/chat/completions")
async def complete(request: dict[str, Any]) -> Response:
    if not request.get("stream"):
        return JSONResponse(judgment(json.loads(request["messages"][-1]["content"])))
    base = {"object": "chat.completion.chunk", "model": request["model"]}
    usage = {"prompt_tokens": len(str(request["messages"])) // 4, "completion_tokens": 12}
    chunks = [
        base | {"choices": [{"index": 0, "delta": {"role": "assistant"} | delta}]}
        for delta in deltas(request["messages"])
    ]
    chunks.append(base | {"choices": [], "usage": usage})
    body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    return Response(body, media_type="text/event-stream")
