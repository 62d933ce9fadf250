from google.adk.agents import Agent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import InMemoryRunner
from google.genai.types import Content, Part
from shop import MODEL, Reply, find_parcel, run


async def ask(scenario, question):
    output = Reply if scenario == "structured" else None
    model = LiteLlm(f"openai/{MODEL}")
    agent = Agent(name="parcels", model=model, output_schema=output, tools=[find_parcel])
    runner = InMemoryRunner(agent, app_name="shop")
    session = await runner.session_service.create_session(app_name="shop", user_id="ann")
    mode = StreamingMode.SSE if scenario == "stream" else StreamingMode.NONE
    async for _ in runner.run_async(
        user_id="ann",
        session_id=session.id,
        new_message=Content(role="user", parts=[Part(text=question)]),
        run_config=RunConfig(streaming_mode=mode),
    ):
        pass


run(ask)
