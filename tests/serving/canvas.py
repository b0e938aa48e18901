"""An agent that calls its client's tool, waits for the file in its task, and then says what it was given."""

from desk import hold

from retinue import Agent
from retinue.testing import ScriptedModel, call


def says(request):
    script = [call("paint", colour="red"), call("hold", path=request.messages[0].text.removeprefix("hold "))]
    script.append(f"{request.instructions}, with {' '.join(tool.name for tool in request.tools)}")
    return script[len(request.messages) // 2]


canvas = Agent(name="canvas", instructions="{draft}", tools=[hold], model=ScriptedModel(respond=says))
