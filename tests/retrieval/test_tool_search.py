import pytest
from mcp_tools.support import Fake
from retrieval.support import Topics

from retinue import Agent, ConfigError, Hooks, Runner, tool
from retinue.testing import ScriptedModel, call, crash_test
from retinue.tools import ToolSearch, Toolset

REPORTS = [
    tool(name=f"report_{n}", description=f"Build sales report number {n}.")(lambda: "report") for n in range(300)
]


@tool(requires_approval=True)
def cancel_parcel(parcel: str) -> str:
    """Stop a delivery that is on its way."""
    return "stopped"


@tool(read_only=True)
def trackParcel(tracking_code: str) -> str:
    """Say where a delivery is."""
    return "in Porto"


class Kennel(Toolset):
    def __init__(self):
        self.log = []
        self.hooks = [Hooks(before_tool=lambda ctx, call: self.log.append(call.name))]

    async def tools(self, ctx):
        return [self.walk] if ctx.user_id == "ada" else []

    async def instructions(self, ctx):
        return "Use a lead."

    async def open(self):
        self.log.append("open")

    async def close(self):
        self.log.append("close")

    def walk(self) -> str:
        """Take the dog out."""
        return "walked"


def offered(request):
    return [spec.name for spec in request.tools]


def test_a_search_matches_names_descriptions_parameters_and_meaning():
    tools = [*REPORTS, cancel_parcel, trackParcel]
    search = ToolSearch(tools).search
    firsts = [search(query)[0].name for query in ("stopping deliveries", "track", "code", "use report_217", "REPORT 9")]
    assert firsts == ["cancel_parcel", "trackParcel", "trackParcel", "report_217", "report_9"]
    assert (search("package"), search('"*'), len(search("report", limit=20))) == ([], [], 20)
    assert set(ToolSearch(tools, embedder=Topics()).search("package")) == {cancel_parcel, trackParcel}


def test_a_tool_that_was_found_is_offered_for_the_rest_of_the_session_and_still_needs_approval(db):
    model = ScriptedModel(call("search_tools", query="stop"), call("cancel_parcel", parcel="P1"), "Done.", "Hi.", "Hi.")

    def runner():
        return Runner(Agent(name="a", tools=[ToolSearch([*REPORTS, cancel_parcel])], model=model), db=db)

    with runner() as first:
        paused = first.run("go", session_id="s")
    with runner() as second:
        assert second.resume(paused.run_id, answers={paused.pending[0].id: True}).output == "Done."
        second.run("again", session_id="s")
        second.run("again", session_id="another")
    both = ["search_tools", "cancel_parcel"]
    assert list(map(offered, model.requests)) == [both[:1], both, both, both, both[:1]]
    assert model.requests[2].messages[-1].text == "stopped"


def test_a_read_only_agent_finds_and_runs_only_read_only_tools():
    model = ScriptedModel(call("search_tools", query="delivery"), call("cancel_parcel", parcel="P1"), "Done.")
    Agent(name="a", tools=[ToolSearch([cancel_parcel, trackParcel])], model=model, read_only=True).run("go")
    assert offered(model.requests[1]) == ["search_tools", "trackParcel"]
    assert model.requests[2].messages[-1].is_error


def test_a_toolset_is_searched_as_the_run_sees_it_and_brings_its_instructions_and_hooks():
    kennel = Kennel()
    model = ScriptedModel(
        call("search_tools", query="dog"), call("walk"), "Done.", call("search_tools", query="dog"), "No."
    )
    with Runner(Agent(name="a", tools=[ToolSearch([kennel])], model=model)) as runner:
        runner.run("go", user_id="ada")
        runner.run("go", user_id="bob")
    assert ["Use a lead." in request.instructions for request in model.requests] == [False, True, True, False, False]
    assert kennel.log == ["open", "search_tools", "walk", "search_tools", "close"]
    assert ToolSearch([kennel]).search("dog") == []


def test_searches_at_once_survive_a_crash_at_any_point():
    def respond(request):
        if len(request.messages) == 1:
            return [call("search_tools", query="track"), call("search_tools", query="report_7")]
        if request.messages[-1].tool == "search_tools":
            return [call("trackParcel", tracking_code="P1"), call("report_7")]
        return " ".join(message.text for message in request.messages[-2:])

    agent = Agent(name="a", tools=[ToolSearch([*REPORTS[:20], trackParcel])], model=ScriptedModel(respond=respond))
    assert agent.run("go").output == "in Porto report"
    assert crash_test(Runner(agent), "go") > 5


def test_an_mcp_servers_tools_and_members_are_found(tmp_path):
    translator = Agent(name="translator", description="Puts text into French.", model=ScriptedModel("Bonjour."))
    search = ToolSearch([Fake(tmp_path).server(), translator])
    (delegate,) = search.search("french")
    calls = [call("echo", text="Hello."), call(delegate.name, task="Hello.")]
    model = ScriptedModel(call("search_tools", query="echo french"), calls, "Done.")
    Agent(name="a", tools=[search], model=model).run("go")
    echoed, translated = model.requests[2].messages[-2:]
    assert ("Hello." in echoed.text, translated.text) == (True, "Bonjour.")


def test_two_tools_with_one_name_are_refused():
    with pytest.raises(ConfigError, match="two tools would be named 'report_1'"):
        ToolSearch([REPORTS[1], REPORTS[1]])
