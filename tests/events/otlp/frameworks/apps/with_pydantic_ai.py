from pydantic_ai import Agent
from shop import MODEL, Reply, find_parcel, run

Agent.instrument_all()


async def ask(scenario, question):
    output = Reply if scenario == "structured" else str
    agent = Agent(f"openai-chat:{MODEL}", output_type=output, tools=[find_parcel])
    if scenario == "stream":
        async with agent.run_stream(question) as stream:
            await stream.get_output()
    else:
        await agent.run(question)


run(ask)
