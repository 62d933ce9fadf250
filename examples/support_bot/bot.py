"""A support bot whose prompt is rolled out under Antimode's guard."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from openai import AsyncOpenAI
from openai.types.chat import ChatCompletion
from pydantic import BaseModel

from antimode_client import AsyncClient, Call

PROMPTS = {
    "v1": "You answer customers of a bicycle shop from its help pages.",
    "v2": "You answer customers of a bicycle shop from its help pages. Always cite the page.",
}
openai = AsyncOpenAI()


async def answer(call: Call) -> ChatCompletion:
    """Serves users, shadow calls and `antimode run` alike."""
    return await openai.chat.completions.create(
        model="gpt-4o-mini",
        messages=[
            {"role": "system", "content": PROMPTS[call.variant]},
            {"role": "user", "content": call.input},
        ],
    )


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
async def ask(question: Question) -> dict[str, str]:
    result = await app.state.antimode.run(
        "cite-always", answer, input=question.text, unit=question.conversation, default="v1"
    )
    return {"id": result.id, "text": result.output, "variant": result.variant}


@app.post("/vote", status_code=202)
async def vote(vote: Vote) -> None:
    app.state.antimode.feedback(vote.id, thumbs=vote.helpful)
