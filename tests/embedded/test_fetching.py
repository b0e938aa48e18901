import os
import signal

import gguf
import numpy as np
import pytest
from embedded import tiny
from embedded.hub import READY, WEIGHTS
from embedded.processes import needs_linux, servers_of, wait_for_exit

pytestmark = pytest.mark.slow

MODEL = "SmolLM3-3B.gguf"


def contents(cache):
    return sorted(path.name for path in cache.iterdir() if path.suffix != ".lock")


def answer(program):
    output, progress = program.communicate()
    assert program.returncode == 0, progress
    assert output.strip().isalpha()
    return progress


def failure(program):
    _, progress = program.communicate()
    assert program.returncode == 1
    assert "Traceback" not in progress
    return progress.splitlines()[-1]


def test_the_ready_file_is_announced_downloaded_once_and_then_used_in_silence(hub, start, cache, tiny_gguf):
    hub.files[READY] = tiny_gguf.read_bytes()
    lines = answer(start()).splitlines()
    assert lines[0] == f"Downloading ggml-org/SmolLM3-3B-GGUF (0.1 MB, Apache-2.0) to {cache}. This happens once."
    assert lines[-1] == "Downloading [####################] 100%"
    assert answer(start()) == ""
    assert [path for path in hub.downloads if "/resolve/" in path] == [READY]
    assert contents(cache) == [MODEL]


def test_the_weights_are_converted_when_the_ready_file_is_refused(start, cache, tiny_gguf):
    progress = answer(start())
    assert "does not offer ggml-org/SmolLM3-3B-GGUF (HTTP 403)" in progress
    assert "Converting  [####################] 100%" in progress
    assert contents(cache) == [MODEL]
    assert (cache / MODEL).read_bytes() == tiny_gguf.read_bytes()


def test_conversion_keeps_the_weights_and_interleaves_the_rotary_rows(tiny_gguf):
    stored = {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(tiny_gguf).tensors}
    published = {name: tensor.astype(np.float32) for name, tensor in tiny.weights().items()}
    assert len(stored) == len(published)
    assert np.array_equal(stored["output_norm.weight"], published["model.norm.weight"])
    assert np.allclose(stored["token_embd.weight"], published["model.embed_tokens.weight"], atol=0.02)
    head = [row for pair in zip(range(16), range(16, 32), strict=True) for row in pair]
    for letter, rows in {"v": list(range(32)), "k": head, "q": head + [32 + row for row in head]}.items():
        expected = published[f"model.layers.1.self_attn.{letter}_proj.weight"][rows]
        assert np.allclose(stored[f"blk.1.attn_{letter}.weight"], expected, atol=0.5)


def test_a_hub_that_refuses_everything_gives_an_error_with_a_way_out(hub, start, cache):
    hub.files.clear()
    message = failure(start())
    assert "HuggingFaceTB/SmolLM3-3B (HTTP 403)" in message
    assert "local:PATH" in message
    assert contents(cache) == []


def test_a_damaged_download_is_not_kept(hub, start, cache, tiny_gguf):
    hub.files[READY], hub.damaged = tiny_gguf.read_bytes(), READY
    assert "arrived damaged" in failure(start())
    assert contents(cache) == []


def test_a_cache_that_cannot_be_made_names_the_setting(start, cache):
    cache.parent.write_text("in the way")
    assert "Set RETINUE_CACHE" in failure(start())


def test_two_programs_at_once_share_one_download(hub, start, tiny_gguf):
    hub.files[READY], hub.stall = tiny_gguf.read_bytes(), READY
    first = start()
    assert hub.stalled.wait(60)
    second = start()
    assert "Another process" in second.stderr.readline()
    hub.release.set()
    answer(first)
    answer(second)
    assert hub.downloads.count(READY) == 1


@needs_linux
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_program_stopped_in_mid_download_leaves_nothing(hub, start, cache, how):
    hub.stall = WEIGHTS + tiny.SHARDS[1]
    program = start()
    assert hub.stalled.wait(60)
    [server] = servers_of(program.pid)
    program.send_signal(how)
    wait_for_exit(server)
    assert contents(cache) == []


@needs_linux
def test_what_a_killed_conversion_leaves_is_never_used_and_is_cleaned_up(hub, start, cache, tiny_gguf):
    # With nobody reading its progress, a conversion of this many tensors cannot finish.
    hub.files = {WEIGHTS + name: body for name, body in tiny.published_files(layers=300).items()}
    program = start("""
class Stuck:
    def write(self, text):
        if text.startswith("Converting"):
            print("converting", flush=True)
            threading.Event().wait()
    def flush(self): pass
sys.stderr = Stuck()
agent.run("hello")
""")
    assert program.stdout.readline() == "converting\n"
    [server] = servers_of(program.pid)
    os.kill(server, signal.SIGKILL)
    wait_for_exit(server)
    assert contents(cache) == ["SmolLM3-3B.partial"]
    assert list(cache.glob("*/*.gguf"))

    hub.files = {READY: tiny_gguf.read_bytes()}
    answer(start())
    assert contents(cache) == [MODEL]


@needs_linux
def test_cancelling_the_only_caller_stops_the_download_and_a_later_call_starts_again(hub, start, cache):
    hub.stall = WEIGHTS + tiny.SHARDS[0]
    program = start("""
async def main():
    run = asyncio.create_task(agent.run_async("hello"))
    await asyncio.to_thread(input)
    run.cancel()
    await asyncio.to_thread(input)
    print((await agent.run_async("hello")).output)
asyncio.run(main())
""")
    assert hub.stalled.wait(60)
    [server] = servers_of(program.pid)
    print(file=program.stdin, flush=True)
    wait_for_exit(server)
    assert contents(cache) == []
    hub.release.set()
    print(file=program.stdin, flush=True)
    answer(program)


def test_cancelling_one_of_two_callers_leaves_the_download_to_the_other(hub, start):
    hub.stall = WEIGHTS + tiny.SHARDS[0]
    program = start("""
async def main():
    first, second = (asyncio.create_task(agent.run_async("hello")) for _ in range(2))
    await asyncio.to_thread(input)
    first.cancel()
    await asyncio.wait([first])
    print("cancelled", flush=True)
    print((await second).output)
asyncio.run(main())
""")
    assert hub.stalled.wait(60)
    print(file=program.stdin, flush=True)
    assert program.stdout.readline() == "cancelled\n"
    hub.release.set()
    answer(program)
    assert hub.downloads.count(hub.stall) == 1
