"""Stands in for OpenAI. After its upgrade it cites no page on refunds, unless it is told to."""

from typing import Any

from fastapi import FastAPI

PAGES = {
    "refund": "Refunds take five working days.",
    "delivery": "Orders arrive within a week.",
    "repair": "Bring it to any of our workshops.",
}
app = FastAPI()
app.state.upgraded = False


@app.post("/upgrade")
async def upgrade() -> None:
    app.state.upgraded = True


@app.post("/chat/completions")
async def complete(request: dict[str, Any]) -> dict[str, Any]:
    prompt, question = (message["content"] for message in request["messages"])
    page = next((name for name in PAGES if name in question), "repair")
    forgets = app.state.upgraded and page == "refund" and "Always cite" not in prompt
    text = PAGES[page] if forgets else f"{PAGES[page]} [help/{page}]"
    return {
        "model": request["model"],
        "choices": [{"index": 0, "message": {"role": "assistant", "content": text}}],
        "usage": {"prompt_tokens": len(prompt + question) // 4, "completion_tokens": 12},
    }
