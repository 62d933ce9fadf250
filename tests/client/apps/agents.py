"""One tool loop, as it is written on each SDK and transport. Prints each one's event."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import aiohttp
import anthropic
import grpc
import httpx
import litellm
import openai
from langchain_anthropic import ChatAnthropic
from langchain_core.caches import InMemoryCache
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import create_react_agent
from pydantic import create_model

from antimode_client import AsyncClient, Client
from tests.client import provider

running = ExitStack()
URL = running.enter_context(provider.serving())
WHERE = {"base_url": URL, "api_key": "none"}
ASKED = [{"role": "user", "content": "Delete my account"}]
AGAIN = [*ASKED, {"role": "assistant", "content": "Now?"}, *ASKED]
TURNS = [{"model": "m", "messages": m, "max_tokens": 99} for m in (ASKED, AGAIN)]
gpt, claude = openai.OpenAI(**WHERE).chat.completions, anthropic.Anthropic(**WHERE).messages
async_gpt = openai.AsyncOpenAI(**WHERE).chat.completions
async_claude = anthropic.AsyncAnthropic(**WHERE).messages


def delete_account(id: int):
    """Deletes it."""
    return "done"


def plain(create, **options):
    return lambda call: [create(**turn | options) for turn in TURNS][-1]


def streamed(create, **options):
    def answer(call):
        list(create(**TURNS[0] | options, stream=True))
        return create(**TURNS[1] | options, stream=True)

    return answer


def helper(stream, text_of):
    def answer(call):
        for turn in TURNS:
            with stream(**turn) as events:
                yield from filter(None, map(text_of, events))

    return answer


def plain_async(create, **options):
    async def answer(call):
        return [await create(**turn | options) for turn in TURNS][-1]

    return answer


def helper_async(stream, text_of):
    async def answer(call):
        for turn in TURNS:
            async with stream(**turn) as events:
                async for event in events:
                    yield text_of(event) or ""

    return answer


def gpt_text(event):
    return event.delta if event.type == "content.delta" else None


def claude_text(event):
    return event.text if event.type == "text" else None


def graph(model, deleting=delete_account):
    agent = create_react_agent(model, [deleting])
    return lambda call: agent.invoke({"messages": ASKED})["messages"][-1]


def graph_tokens(call):
    model = ChatOpenAI(model="m", stream_usage=True, **WHERE)
    tokens = create_react_agent(model, [delete_account]).stream(
        {"messages": ASKED}, stream_mode="messages"
    )
    return (token for token, _ in tokens)


def structured(schema):
    model = ChatOpenAI(model="m", **WHERE).with_structured_output(schema, method="function_calling")
    return lambda call: model.stream(ASKED)


class Gemini(grpc.GenericRpcHandler):
    def service(self, details):
        first = json.dumps(provider.chat(0, "m", streamed=False)).encode()
        return grpc.unary_unary_rpc_method_handler(lambda *_: first)


class Logging(grpc.UnaryUnaryClientInterceptor):
    def intercept_unary_unary(self, continuation, details, request):
        return continuation(details, request)


GENERATE = "/google.ai.generativelanguage.v1beta.GenerativeService/GenerateContent"
gemini = grpc.server(ThreadPoolExecutor(1), [Gemini()])
GEMINI = f"127.0.0.1:{gemini.add_insecure_port('127.0.0.1:0')}"
gemini.start()
running.callback(gemini.stop, 0)


async def by_grpc():
    with grpc.intercept_channel(grpc.insecure_channel(GEMINI), Logging()) as channel:
        channel.unary_unary("/qdrant.Points/Search")(b"")
        return json.loads(channel.unary_unary(GENERATE)(b""))


async def by_async_grpc():
    async with grpc.aio.insecure_channel(GEMINI) as channel:
        return json.loads(await channel.unary_unary(GENERATE)(b""))


async def by_aiohttp():
    async with aiohttp.request("POST", f"{URL}/chat/completions", json=TURNS[0]) as response:
        return await response.json()


def beginning(first_turn, is_recorded):
    async def answer(call):
        reply = await first_turn()
        if is_recorded:
            call.record(reply)
        return await async_gpt.create(**TURNS[1])

    return answer


async def graph_async(call):
    agent = create_react_agent(ChatOpenAI(model="m", **WHERE), [delete_account])
    return (await agent.ainvoke({"messages": ASKED}))["messages"][-1].content


VIA = {"api_base": URL, "api_key": "none"}
SYNC = {
    "openai": plain(gpt.create),
    "openai streamed": streamed(gpt.create),
    "openai helper": helper(gpt.stream, gpt_text),
    "openai raw": plain(lambda **turn: gpt.with_raw_response.create(**turn).parse()),
    "anthropic": plain(claude.create),
    "anthropic streamed": streamed(claude.create),
    "anthropic helper": helper(claude.stream, claude_text),
    "langgraph on openai": graph(ChatOpenAI(model="m", **WHERE)),
    "langgraph on anthropic": graph(ChatAnthropic(model="m", streaming=True, **WHERE)),
    "langgraph's tokens": graph_tokens,
    "litellm on openai": plain(litellm.completion, model="openai/m", **VIA),
    "litellm on anthropic": plain(litellm.completion, model="anthropic/m", **VIA),
    "litellm streamed": streamed(litellm.completion, model="anthropic/m", **VIA),
}
ASYNC = {
    "async openai": plain_async(async_gpt.create),
    "async openai helper": helper_async(async_gpt.stream, gpt_text),
    "async anthropic": plain_async(async_claude.create),
    "async anthropic helper": helper_async(async_claude.stream, claude_text),
    "async langgraph": graph_async,
    "async litellm": plain_async(litellm.acompletion, model="anthropic/m", **VIA),
    **{way.__name__: beginning(way, True) for way in (by_grpc, by_async_grpc, by_aiohttp)},
}
UNRECORDED = {
    f"unrecorded {way.__name__}": beginning(way, False)
    for way in (by_grpc, by_async_grpc, by_aiohttp)
}
events = {}


def cached():
    """Each loop, by name. It is run once before, so its tool call then comes from the cache."""
    model = ChatOpenAI(model="m", cache=InMemoryCache(), **WHERE)
    litellm.cache = litellm.Cache()
    on_litellm = plain(litellm.completion, model="openai/m", **VIA)
    for name, answer in (("langgraph", graph(model)), ("litellm", on_litellm)):
        answer(None)
        yield f"cached {name}", answer
    looping = create_react_agent(model, [delete_account])
    yield "cached async", lambda call: asyncio.run(looping.ainvoke({"messages": ASKED})) and "Done"


def record(request):
    events.update({e["id"]: e for e in map(json.loads, request.content.splitlines())})
    flag = {"id": "r", "baseline": "v1", "canary": "v2", "weight": 0.0, "mirror": 1.0}
    return httpx.Response(200, json={"flags": {"shadowed": flag}, "rejected": []})


def models_streamed_to_the_user(client):
    """LangGraph streams the tokens of any model that is called in a node's context."""

    def answer(call):
        return ChatOpenAI(model=call.variant, **WHERE).invoke(AGAIN)

    def node(state):
        client.run("shadowed", answer, default="v1", mirror=True, id="in a graph")
        client.flush()

    outer = StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile()
    tokens = outer.stream({"messages": ASKED}, stream_mode="messages")
    return sorted({about["ls_model_name"] for _, about in tokens})


async def ask_async():
    async with AsyncClient(transport=lambda: httpx.MockTransport(record)) as client:
        for name, answer in (ASYNC | UNRECORDED).items():
            output = (await client.run("r", answer, default="v1", id=name)).output
            if not isinstance(output, str):
                [piece async for piece in output]


with Client(transport=lambda: httpx.MockTransport(record)) as client:
    for name, answer in SYNC.items():
        list(client.run("r", answer, default="v1", id=name).output)
    schema = create_model(provider.TOOL, id=int)
    for name, form in (("as objects", schema), ("as dicts", schema.model_json_schema())):
        list(client.run("r", structured(form), default="v1", id=name).output)
    streamed_models = models_streamed_to_the_user(client)
asyncio.run(ask_async())
with Client(transport=lambda: httpx.MockTransport(record)) as client:
    direct = graph(ChatOpenAI(model="m", **WHERE), tool(return_direct=True)(delete_account))
    client.run("r", direct, default="v1", id="direct")
    for name, answer in cached():
        client.run("r", answer, default="v1", id=name)
running.close()
print(json.dumps({"events": events, "agents": [*SYNC, *ASYNC], "streamed": streamed_models}))
