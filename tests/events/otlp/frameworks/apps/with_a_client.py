"""No framework: the application runs its own tool loop, on OpenAI's client or on LiteLLM."""

import os

import openai
from shop import MODEL, SCENARIOS, find_parcel, run

client = openai.AsyncOpenAI()
if litellm := os.environ.get("CLIENT") and __import__("litellm"):
    litellm.callbacks, litellm.suppress_debug_info = ["otel"], True

TOOL = {"type": "function", "function": {"name": "find_parcel", "parameters": {"type": "object"}}}
OPTIONS = {
    "structured": {"response_format": {"type": "json_object"}},
    "stream": {"stream": True, "stream_options": {"include_usage": True}},
    "tools": {"tools": [TOOL]},
}


async def ask(scenario, question):
    create = litellm.acompletion if litellm else client.chat.completions.create
    # Long enough to pass the SDK's limit of 128 attributes, where each message takes two.
    turns = ("user", "assistant") * 35 if scenario == "long" else ()
    chat = [{"role": role, "content": "Hello."} for role in turns]
    chat.append({"role": "user", "content": question})
    reply = await create(model=MODEL, messages=chat, **OPTIONS.get(scenario, {}))
    if scenario == "stream":
        async for _ in reply:
            pass
    elif scenario == "tools":
        chat.append(reply.choices[0].message.model_dump(exclude_none=True))
        chat.append({"role": "tool", "tool_call_id": "call_1", "content": find_parcel("7")})
        await create(model=MODEL, messages=chat, tools=[TOOL])


run(ask, (*SCENARIOS, "long"))
