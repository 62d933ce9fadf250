"""A support agent whose prompt is rolled out under Antimode's guard."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from openai import AsyncOpenAI
from pydantic import BaseModel

from antimode_client import AsyncClient, Call

PROMPTS = {
    "v1": "You answer customers of a bicycle shop from its help pages.",
    "v2": "You answer customers of a bicycle shop from its help pages. Always cite the page.",
    "v3": "You answer customers of a bicycle shop from its help pages. Be warm, sure and thorough.",
}
HELP_PAGES = {
    "refund": "Refunds take five working days.",
    "delivery": "Orders arrive within a week.",
    "repair": "Bring it to any of our workshops.",
}
_ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}}
TOOLS: list[Any] = [
    {"type": "function", "function": {"name": name, "parameters": _ORDER}}
    for name in ("look_up_order", "book_repair", "cancel_order")
]
MOST_STEPS = 5
openai, bookings = AsyncOpenAI(), []


def retrieve(question: str) -> list[str]:
    return [f"help/{name}: {text}" for name, text in HELP_PAGES.items() if name in question]


def use_tool(call: Call, name: str, order: int) -> str:
    if name == "look_up_order":
        return f"Order {order} was placed last week."
    # Nobody sees a shadow call, so it must change nothing. Gates still see that it asked to.
    if not call.shadow:
        bookings.append((name, order))
    return "Done."


async def answer(call: Call) -> AsyncIterator[str | dict[str, Any]]:
    """Serves users, shadow calls and `antimode run` alike. The client sees each model call."""
    pages = retrieve(call.input)
    yield {"context": pages}
    messages: list[Any] = [
        {"role": "system", "content": "\n".join([PROMPTS[call.variant], *pages])},
        {"role": "user", "content": call.input},
    ]
    for _ in range(MOST_STEPS):
        async with openai.chat.completions.stream(
            model="gpt-4o-mini",
            messages=messages,
            tools=TOOLS,
            stream_options={"include_usage": True},
        ) as stream:
            async for event in stream:
                if event.type == "content.delta":
                    yield event.delta
            reply = (await stream.get_final_completion()).choices[0].message
        if not reply.tool_calls:
            return
        messages.append(reply)
        for tool in reply.tool_calls:
            result = use_tool(call, tool.function.name, **json.loads(tool.function.arguments))
            messages.append({"role": "tool", "tool_call_id": tool.id, "content": result})


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with AsyncClient() as app.state.antimode:
        yield


app = FastAPI(lifespan=lifespan)


class Question(BaseModel):
    conversation: str
    text: str


class Vote(BaseModel):
    id: str
    helpful: bool


@app.post("/ask")
async def ask(question: Question) -> StreamingResponse:
    result = await app.state.antimode.run(
        "cite-always",
        answer,
        input=question.text,
        unit=question.conversation,
        default="v1",
        mirror=True,
    )
    words = (piece async for piece in result.output if isinstance(piece, str))
    return StreamingResponse(words, headers={"Answer-Id": result.id, "Variant": result.variant})


@app.post("/vote", status_code=202)
async def vote(vote: Vote) -> None:
    app.state.antimode.feedback(vote.id, thumbs=vote.helpful)
