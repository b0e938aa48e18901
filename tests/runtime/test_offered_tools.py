from retinue import Agent, ToolError
from retinue.testing import ScriptedModel, call


def test_tools_are_withheld_after_two_misfits_so_that_the_provider_can_enforce_the_schema():
    def look() -> str:
        return "seen"

    model = ScriptedModel("prose", "more prose", {"result": 3})
    assert Agent(name="a", tools=[look], output_type=int, model=model).run("go").output == 3
    assert [len(request.tools) for request in model.requests] == [1, 1, 0]


def test_an_agent_that_must_call_a_tool_may_answer_once_the_tool_has_said_no():
    def look() -> str:
        raise ToolError("There is no such order.")

    model = ScriptedModel(call("absent"), call("look"), "Please check the number.")
    Agent(name="a", tools=[look], tool_choice="required", model=model).run("go")
    assert [request.tool_choice for request in model.requests] == ["required", "required", None]
