import os

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.prompts import PromptTemplate
from llama_index.llms.openai import OpenAI
from shop import MODEL, Reply, find_parcel, run


async def ask(scenario, question):
    model = OpenAI(MODEL, api_base=os.environ["OPENAI_BASE_URL"])
    if scenario == "structured":
        await model.astructured_predict(Reply, PromptTemplate(question))
    else:
        agent = FunctionAgent(llm=model, tools=[find_parcel], streaming=scenario == "stream")
        await agent.run(question)


run(ask)
