"""LangGraph through langchain's create_agent: sub-agents as tools, AsyncSqliteSaver."""

from contextlib import asynccontextmanager

from langchain.agents import create_agent
from langchain.messages import AIMessageChunk
from langchain.tools import tool
from langchain_openai import ChatOpenAI

from rig.settings import BASE_URL, KEY, MODEL, QUESTION


def agent(prompt, tools=(), **extra):
    model = ChatOpenAI(model=MODEL, base_url=BASE_URL, api_key=KEY)
    return create_agent(model, [tool(t) for t in tools], system_prompt=prompt, **extra)


def ask(text):
    return {"messages": [{"role": "user", "content": text}]}


def plain(prompt, tools, config=None, **extra):
    root = agent(prompt, tools, **extra)

    async def run():
        return (await root.ainvoke(ask(QUESTION), config))["messages"][-1].content

    return run


def deltas(root, subgraphs=False):
    async def run():
        async for part in root.astream(ask(QUESTION), stream_mode="messages", subgraphs=subgraphs, version="v2"):
            if isinstance(message := part["data"][0], AIMessageChunk):
                yield message.content

    return run


def streamed(prompt):
    return deltas(agent(prompt))


def nested(root, mid, leaf):
    def as_tool(member):
        async def delegate(task: str) -> str:
            """Delegate a task."""
            return (await member.ainvoke(ask(task)))["messages"][-1].content

        return delegate

    return deltas(agent(root, [as_tool(agent(mid, [as_tool(agent(leaf))]))]), subgraphs=True)


@asynccontextmanager
async def stored(prompt, tools, path):
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    async with AsyncSqliteSaver.from_conn_string(path) as saver:
        yield plain(prompt, tools, {"configurable": {"thread_id": "s"}}, checkpointer=saver)
