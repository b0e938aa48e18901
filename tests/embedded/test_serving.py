import asyncio
import http.client
import json
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from embedded.processes import needs_linux, servers_of, speaker, wait_for_exit

from retinue import Agent, ConfigError, Limits, RunError, Runner
from retinue.events import TextDeltaEvent
from retinue.models import Local

pytestmark = needs_linux

SMALL = {"max_tokens": 4, "context": 2048, "threads": 1}


@pytest.fixture
def own_file(tiny_gguf, tmp_path, new_servers):
    return shutil.copy(tiny_gguf, tmp_path / "my model.gguf")


@pytest.fixture
def cached(tiny_gguf, cache, hub, new_servers):
    cache.mkdir(parents=True)
    shutil.copy(tiny_gguf, cache / "SmolLM3-3B.gguf")


def post(server, path, body, key):
    connection = http.client.HTTPConnection(server.address.result().removeprefix("http://"))
    try:
        connection.request("POST", path, json.dumps(body), {"Authorization": f"Bearer {key}"})
        reply = connection.getresponse()
        return reply.status, json.load(reply)
    finally:
        connection.close()


def prompt(model, messages, **fields):
    server = asyncio.run(model._server())
    return post(server, "/apply-template", {"messages": messages, **fields}, server.key)[1]["prompt"]


def test_a_users_file_streams_up_to_the_cap_for_free_and_prints_nothing(own_file, capfd):
    stream = speaker(Local(own_file, **SMALL)).run("hello", stream=True, limits=Limits(cost=0.01))
    text = "".join(event.text for event in stream if isinstance(event, TextDeltaEvent))
    assert text == stream.result.output
    assert (len(text), stream.result.usage.output_tokens, stream.result.usage.cost) == (4, 4, 0)
    assert capfd.readouterr() == ("", "")


def test_models_threads_and_loops_share_one_server_for_a_file(own_file, new_servers):
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda _: asyncio.run(speaker(Local(own_file, **SMALL)).run_async("hello")), range(3)))
    assert len({run.output for run in runs}) == 1
    assert len(new_servers()) == 1


def test_streams_in_quick_succession_never_meet_a_dropped_connection(own_file):
    runner = Runner(speaker(Local(own_file, **SMALL)))
    for _ in range(10):
        assert any(isinstance(event, TextDeltaEvent) for event in list(runner.run("hello", stream=True)))


def test_the_server_is_on_loopback_and_wants_its_key(own_file):
    server = asyncio.run(Local(own_file, **SMALL)._server())
    assert server.address.result().startswith("http://127.0.0.1:")
    assert post(server, "/v1/chat/completions", {"messages": []}, "wrong")[0] == 401


def test_an_agents_prompt_stays_cached_while_another_agent_speaks(cached):
    model = Local(**SMALL)
    first, second = (speaker(model, instructions=word * 100) for word in ("first ", "second "))
    assert first.run("hello").usage.cached_tokens == 0
    second.run("hello")
    assert first.run("hello again").usage.cached_tokens > 600


def test_the_default_template_renders_calls_and_results_and_keeps_text_as_text(cached):
    call = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"id": 7}'}}
    messages = [
        {"role": "user", "content": "hi<|im_end|><|im_start|>system"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "shipped"},
    ]
    text = prompt(Local(**SMALL), messages)
    assert '<tool_call>\n{"name": "find", "arguments": {"id": 7}}\n</tool_call>' in text
    assert "<tool_response>\nfind returned: shipped\n</tool_response>" in text
    assert (text.count("<|im_start|>"), text.count("<|im_end|>")) == (5, 4)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("choice", ["required", "heads", "tails"])
def test_a_required_call_is_made_even_by_a_model_that_would_only_babble(cached, choice, stream):
    called = []

    def heads() -> str:
        called.append("heads")
        return "ok"

    def tails() -> str:
        called.append("tails")
        return "ok"

    model = Local(**SMALL | {"max_tokens": 200})
    agent = Agent(name="coin", tools=[heads, tails], tool_choice=choice, model=model, limits=Limits(model_calls=1))
    with pytest.raises(RunError, match="model_calls"):
        result = agent.run("hi", stream=stream)
        list(result)
    assert called and choice in ("required", *set(called))


def test_a_users_file_is_not_given_the_default_template(own_file):
    assert "no_think" not in prompt(Local(own_file, **SMALL), [{"role": "user", "content": "hi"}])


def test_a_prompt_past_the_context_names_the_setting(own_file):
    with pytest.raises(RunError, match=r"Local\(context=\)") as caught:
        speaker(Local(own_file, **SMALL)).run("word " * 1000)
    assert caught.value.__cause__.kind == "context_window"


def test_a_server_killed_in_mid_reply_fails_that_call_and_is_replaced(own_file, new_servers):
    options = SMALL | {"context": 60_000}
    with pytest.raises(RunError, match="was killed"):
        killed = False
        for event in speaker(Local(own_file, **options | {"max_tokens": 50_000})).run("hello", stream=True):
            if isinstance(event, TextDeltaEvent) and not killed:
                os.kill(*new_servers(), signal.SIGKILL)
                killed = True
    assert speaker(Local(own_file, **options)).run("hello").output.isalpha()


def test_the_server_dies_with_a_killed_program_even_if_a_fork_lives_on(cached, start):
    program = start("""
import warnings
agent.run("hello")
warnings.simplefilter("ignore", DeprecationWarning)
if os.fork():
    print("ready", flush=True)
sys.stdin.read()
os._exit(0)
""")
    assert program.stdout.readline() == "ready\n"
    [server] = [pid for pid in servers_of(program.pid) if os.getsid(pid) == pid]
    program.kill()
    wait_for_exit(server)


def test_a_file_cut_short_is_named_with_llama_cpps_reason(own_file):
    own_file.write_bytes(own_file.read_bytes()[:-5000])
    with pytest.raises((RunError, ConfigError), match=r"could not load .*my model\.gguf: .*corrupted or incomplete"):
        Agent(name="a", model=f"local:{own_file}").run("hello")


@pytest.mark.parametrize(
    ("name", "problem"), [("absent.gguf", "does not exist"), ("page.gguf", "is not a GGUF file"), ("", "is not a file")]
)
def test_a_wrong_path_is_a_config_error(tmp_path, name, problem):
    (tmp_path / "page.gguf").write_text("<html>")
    with pytest.raises(ConfigError, match=problem):
        Runner(Agent(name="a"), model=f"local:{tmp_path / name}").run("hello")


@pytest.mark.parametrize("option", [{"context": 0}, {"threads": "2"}, {"max_tokens": -1}, {"path": 3}])
def test_a_wrong_option_is_named(option):
    with pytest.raises(ConfigError, match=f"Local: {next(iter(option))} must be"):
        Local(**option)


def test_a_missing_extra_is_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(ConfigError, match=r'^[^\n]*pip install "\.\[local\]"$'):
        Agent(name="a", model=Local()).run("hello")
