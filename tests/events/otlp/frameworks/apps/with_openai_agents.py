from agents import Agent, Runner, function_tool, set_default_openai_api, set_trace_processors
from shop import MODEL, Reply, find_parcel, run

# Its own processor would send the traces to OpenAI.
set_trace_processors([])
set_default_openai_api("chat_completions")


async def ask(scenario, question):
    output = Reply if scenario == "structured" else None
    agent = Agent("parcels", model=MODEL, output_type=output, tools=[function_tool(find_parcel)])
    if scenario == "stream":
        async for _ in Runner.run_streamed(agent, question).stream_events():
            pass
    else:
        await Runner.run(agent, question)


run(ask)
