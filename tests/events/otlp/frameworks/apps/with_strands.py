from shop import MODEL, Reply, find_parcel, run
from strands import Agent, tool
from strands.models.openai import OpenAIModel


async def ask(scenario, question):
    agent = Agent(OpenAIModel(model_id=MODEL), tools=[tool(find_parcel)], callback_handler=None)
    if scenario == "stream":
        async for _ in agent.stream_async(question):
            pass
    else:
        output = Reply if scenario == "structured" else None
        await agent.invoke_async(question, structured_output_model=output)


run(ask)
