from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_openai import ChatOpenAI
from shop import MODEL, Reply, find_parcel, run


async def ask(scenario, question):
    output = ToolStrategy(Reply) if scenario == "structured" else None
    model = ChatOpenAI(model=MODEL, stream_usage=True, use_responses_api=False)
    agent = create_agent(model, [find_parcel], response_format=output)
    state = {"messages": [{"role": "user", "content": question}]}
    if scenario == "stream":
        list(agent.stream(state, stream_mode="messages"))
    else:
        agent.invoke(state)


run(ask)
