"""An agent on the official SDK's own server."""

import asyncio
import contextlib

from a2a import types as a2a
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from serving.hosting import hosted
from starlette.applications import Starlette


class Executor(AgentExecutor):
    """The text of a message says what to do. `heard` lists them all, and "hold" waits until `released`."""

    def __init__(self):
        self.heard, self.contexts, self.cancelled, self.released = [], [], [], False

    async def execute(self, context, queue):
        text, task = context.get_user_input(), TaskUpdater(queue, context.task_id, context.context_id)
        self.heard.append(text)
        self.contexts.append(context.context_id)
        if text == "at once":
            reply = a2a.Message(message_id="m", role=a2a.Role.ROLE_AGENT, parts=[a2a.Part(text="Done at once.")])
            return await queue.enqueue_event(reply)
        if not context.current_task:
            await queue.enqueue_event(new_task_from_user_message(context.message))
        if text == "question":
            return await task.requires_input(task.new_agent_message([a2a.Part(text="Which city?")]))
        if text == "fail" and self.heard.count("fail") == 1:
            return await task.failed(task.new_agent_message([a2a.Part(text="No seats")]))
        if text == "echo":
            text = context.call_context.state["headers"]["authorization"]
        await task.start_work(task.new_agent_message([a2a.Part(text="Looking")]))
        while text == "hold" and not self.released:
            await asyncio.sleep(0.01)
        await task.add_artifact([a2a.Part(text="Booked: ")], artifact_id="a")
        await task.add_artifact([a2a.Part(text=text)], artifact_id="a", append=True, last_chunk=True)
        await task.complete()

    async def cancel(self, context, queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


@contextlib.contextmanager
def sdk_server(*, streaming=True, binding="JSONRPC"):
    """Gives its URL and its executor."""
    executor, app = Executor(), Starlette()
    with hosted(app) as url:
        card = a2a.AgentCard(
            name="travel",
            description="Books trips.",
            version="1",
            supported_interfaces=[a2a.AgentInterface(url=url, protocol_binding=binding, protocol_version="1.0")],
            capabilities=a2a.AgentCapabilities(streaming=streaming),
            default_input_modes=["text/plain"],
            default_output_modes=["text/plain"],
            skills=[a2a.AgentSkill(id="book", name="book", description="Books.", tags=["travel"])],
        )
        handler = DefaultRequestHandler(executor, InMemoryTaskStore(), card)
        calls = create_jsonrpc_routes(handler, "/") if binding == "JSONRPC" else create_rest_routes(handler)
        app.router.routes += [*create_agent_card_routes(card), *calls]
        yield url, executor
