"""Each agent framework's own loop, with the tool on toolq's workers or in the framework's process.

Each is imported only when it is asked for, since that takes seconds.
"""

import functools
import secrets

from benchmarks.contenders.toolq_app import app
from benchmarks.driver import Converse
from benchmarks.workload import Workload, work


def _pydantic_ai(is_local: bool) -> Converse:
    from pydantic_ai import Agent

    from toolq.integrations.pydantic_ai import toolset

    agent = Agent("openai-chat:m", **({"tools": [work]} if is_local else {"toolsets": [toolset(app)]}))

    async def converse(workload: Workload) -> str:
        return (await agent.run(workload.prompt)).output

    return converse


def _langchain(is_local: bool) -> Converse:
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver

    from toolq.integrations.langchain import tools

    model = ChatOpenAI(model="m", use_responses_api=False)
    agent = create_agent(model, [work] if is_local else tools(app), checkpointer=InMemorySaver())

    async def converse(workload: Workload) -> str:
        thread = {"configurable": {"thread_id": secrets.token_hex(8)}}
        state = await agent.ainvoke({"messages": [workload.prompt]}, thread, durability="sync")
        return state["messages"][-1].text

    return converse


def _openai_agents(is_local: bool) -> Converse:
    import agents
    from openai import AsyncOpenAI

    from toolq.integrations.openai_agents import tools

    agents.set_tracing_disabled(True)
    model = agents.OpenAIChatCompletionsModel("m", AsyncOpenAI())
    agent = agents.Agent("bench", model=model, tools=[agents.function_tool(work)] if is_local else tools(app))

    async def converse(workload: Workload) -> str:
        context = {"thread_id": secrets.token_hex(8)}
        return (await agents.Runner.run(agent, workload.prompt, context=context)).final_output

    return converse


FRAMEWORKS = {"Pydantic AI": _pydantic_ai, "LangChain": _langchain, "OpenAI Agents": _openai_agents}
ADAPTERS = {
    f"{name}, {place}": functools.partial(build, is_local=place == "local")
    for name, build in FRAMEWORKS.items()
    for place in ("local", "on toolq")
}
