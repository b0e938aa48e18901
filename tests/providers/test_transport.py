"""Retries, timeouts, limits, proxies and keys, over real sockets."""

import asyncio
import logging
import socket
import ssl
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from itertools import count
from time import time
from types import SimpleNamespace

import pytest
import trustme
from providers.dialects import chunk, says
from providers.server import HANG_UP, Recorder, Reply, Server, complete, request, sse

from retinue import ConfigError, Message, ModelError
from retinue.models import OpenAIChat

CHAT = "openai-chat"
KEY = "sk-test-0123456789abcdef"
HELLO = says(CHAT, "Hello")
NOW = {"Retry-After": "0"}


@pytest.fixture
def waits(monkeypatch):
    """The waits between attempts, which are noted instead of waited."""
    noted = []

    async def note(seconds):
        noted.extend([seconds] if seconds else [])
        await asyncio.sleep(0)

    # For this module alone, as other threads sleep too.
    monkeypatch.setattr("retinue.models.calling.asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": note}))
    return noted


def failure(model, **fields):
    with pytest.raises(ModelError) as caught:
        complete(model, **fields)
    return caught.value


def test_retries_back_off_and_are_bounded(server, waits):
    error = failure(server.model(CHAT, Reply("<h1>Bad gateway</h1>", 502), retries=3))
    assert len(server.requests) == 4 and error.status == 502 and "4 attempts" in str(error)
    assert all(0.75 * full <= wait <= full for wait, full in zip(waits, [0.5, 1, 2], strict=True))


def test_a_retry_waits_as_long_as_the_provider_asks(server, waits):
    details = {"error": {"message": "Slow down", "details": [{"retryDelay": "17s"}]}}
    asked = [{"Retry-After": "7"}, {"retry-after-ms": "2500"}, {"Retry-After": formatdate(time() + 50, usegmt=True)}]
    replies = [Reply("", 503, headers) for headers in asked] + [Reply(details, 503)]
    assert complete(server.model(CHAT, *replies, HELLO, retries=4)).text == "Hello"
    assert all(
        low <= wait <= high for wait, (low, high) in zip(waits, [(7, 8), (2.5, 3), (20, 55), (17, 19)], strict=True)
    )


@pytest.mark.parametrize(
    "reply",
    [
        Reply("", 400),
        Reply("", 401),
        Reply({"error": {"code": "insufficient_quota"}}, 429),
        Reply("", 429, {"Retry-After": "3600"}),
        Reply("", 500, {"x-should-retry": "false"}),
    ],
)
def test_what_a_retry_cannot_mend_is_not_retried(server, reply):
    assert failure(server.model(CHAT, reply, retries=3)).status == reply.status
    assert len(server.requests) == 1


def test_a_connection_that_breaks_in_mid_stream_is_retried_from_a_clean_slate(server, waits):
    deltas = Recorder()
    model = server.model(CHAT, (sse(chunk(content="Goodb")), HANG_UP), HELLO, retries=1)
    assert complete(model, deltas=deltas).text == deltas.said == "Hello"


def test_a_closed_port_is_a_connection_error():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{reserved.getsockname()[1]}"
        error = failure(OpenAIChat("m", base_url=f"http://{place}", retries=0))
    assert error.kind == "connection" and f"{place}: connection refused" in str(error)


def test_a_handshake_that_never_ends_meets_the_connect_timeout():
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"https://127.0.0.1:{deaf.getsockname()[1]}"
        error = failure(OpenAIChat("m", base_url=url, retries=0, connect_timeout=0.05))
    assert error.kind == "timeout" and "connect_timeout=" in str(error)


def test_silence_before_or_within_a_reply_is_a_timeout(server):
    model = server.model(CHAT, lambda _: server.over.wait(), (sse(chunk(content="a")), server.over.wait), timeout=0.1)
    assert failure(model).kind == failure(model, deltas=Recorder()).kind == "timeout"


def test_a_slow_reader_is_not_a_silent_provider(server):
    read = threading.Event()

    class Slow(Recorder):
        async def drain(self):
            if not read.is_set():
                await asyncio.sleep(1.2)
                read.set()

    model = server.model(CHAT, (sse(chunk(content="a")), read.wait, sse(chunk("stop", content="b"))), timeout=1)
    assert complete(model, deltas=Slow()).text == "ab"


def test_a_server_that_stays_open_after_its_last_event_holds_nobody_up(server):
    model = server.model(CHAT, (sse(chunk("stop", content="a"), "[DONE]"), server.over.wait), timeout=None)
    assert complete(model, deltas=Recorder()).text == "a"


@pytest.mark.parametrize("start", ['{"choices": "', "data: ", ": "])
def test_a_reply_past_the_size_limit_is_refused_before_it_ends(server, start):
    error = failure(server.model(CHAT, (start, "x" * 5000, server.over.wait), max_reply_bytes=4000, retries=2))
    assert error.kind == "too_large" and "4,000 bytes" in str(error) and len(server.requests) == 1


@pytest.mark.filterwarnings("error")
def test_a_large_request_arrives_whole(server):
    complete(server.model(CHAT, HELLO), [Message("user", "x" * 3_000_000)])
    assert len(server.body["messages"][0]["content"]) == 3_000_000


def test_calls_share_a_connection_and_no_cookies(server):
    model = server.model(CHAT, lambda seen: Reply(HELLO(seen), headers={"Set-Cookie": "a=b"}))

    async def main():
        for deltas in None, Recorder(), None:
            await model.complete(request(), deltas)

    asyncio.run(main())
    assert len({seen.peer for seen in server.requests}) == 1
    assert not any("Cookie" in seen.headers for seen in server.requests)


def test_a_kept_connection_that_was_dropped_costs_no_retry_but_a_new_one_does(server, monkeypatch):
    monkeypatch.setattr("retinue.models.transport._STALE_SECONDS", 60)  # however busy the machine
    model = server.model(CHAT, HELLO, HANG_UP, HELLO, HANG_UP)

    async def main():
        for _ in range(2):
            assert (await model.complete(request(), None)).text == "Hello"
        with pytest.raises(ModelError, match="broke"):
            await model.complete(request(), None)

    asyncio.run(main())
    assert len(server.requests) == 5


def test_more_than_a_hundred_calls_can_be_in_flight(server):
    everyone = threading.Barrier(120, timeout=60)
    model = server.model(CHAT, lambda seen: (everyone.wait, HELLO(seen)))

    async def main():
        return await asyncio.gather(*(model.complete(request(), None) for _ in range(120)))

    assert {reply.text for reply in asyncio.run(main())} == {"Hello"}


def test_the_concurrency_cap_holds_across_threads_and_loops(server):
    inside, crowds, pair = [], [], threading.Barrier(2, timeout=30)

    def answer(seen):
        inside.append(1)
        crowds.append(len(inside))
        pair.wait()
        inside.pop()
        return HELLO(seen)

    model = server.model(CHAT, answer, max_concurrency=2)
    with ThreadPoolExecutor(12) as pool:
        assert set(pool.map(lambda _: complete(model).text, range(12))) == {"Hello"}
    assert max(crowds) == 2


def test_cancelled_calls_give_their_places_back(server):
    arrived = threading.Event()
    model = server.model(CHAT, (arrived.set, server.over.wait), HELLO, max_concurrency=1)

    async def main():
        calls = [asyncio.create_task(model.complete(request(), None)) for _ in range(4)]
        await asyncio.to_thread(arrived.wait)
        for call in calls[:3]:
            call.cancel()
        return await calls[3]

    assert asyncio.run(main()).text == complete(model).text == "Hello"


def test_a_key_that_the_provider_echoes_reaches_no_error_and_no_log(server, api, caplog):
    caplog.set_level(logging.DEBUG)
    echo = {"error": {"message": f"\x1b[2JBad {KEY} and tok-9876543210 {'x' * 950}{KEY}"}}
    headers = {"X-Gateway-Token": "tok-9876543210"}
    model = server.model(api, Reply(echo, 500, NOW), api_key=KEY, extra_headers=headers, retries=1)
    error = failure(model)
    shown = "".join(traceback.format_exception(error)) + caplog.text + repr(model) + repr(error.__context__)
    assert "Bad [hidden] and [hidden]" in str(error)
    assert KEY[:9] not in shown and "tok-98" not in shown and "\x1b" not in str(error)


def test_a_key_in_the_query_or_among_cookies_is_hidden_as_it_was_sent(server):
    def echo(seen):
        return Reply(f"Cannot POST {seen.path} with {seen.headers['Cookie']}", 404)

    url, headers = f"{server.url}/v1?api-version=7&key=K3Y%2FK3Y%2BK3Y", {"Cookie": "session=C00KIE; other=C00KIE2"}
    message = str(failure(server.model(CHAT, echo, base_url=url, extra_headers=headers)))
    assert "api-version=7&key=[hidden] with [hidden]; [hidden]" in message


def test_a_redirect_is_not_followed(server, other):
    error = failure(server.model(CHAT, Reply("", 307, {"Location": other.url})))
    assert other.url in str(error) and not other.requests


def test_functions_give_fresh_credentials_to_each_attempt(server):
    tokens = count()

    async def headers():
        return {"X-Turn": str(next(tokens))}

    options = {"api_key": lambda: f"key{next(tokens)}", "extra_headers": headers, "extra_body": lambda: {"user": "u"}}
    complete(server.model(CHAT, Reply("", 500, NOW), HELLO, retries=1, **options))
    sent = [(seen.headers["Authorization"], seen.headers["X-Turn"], seen.body["user"]) for seen in server.requests]
    assert sent == [("Bearer key0", "1", "u"), ("Bearer key2", "3", "u")]


def test_the_proxy_comes_from_the_environment_and_loopback_goes_round_it(server, other, monkeypatch):
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", other.url.replace("//", "//me:secret@"))
    other.replies = [says(CHAT, "proxied")]
    assert complete(OpenAIChat("m", base_url="http://llm.invalid/v1")).text == "proxied"
    assert other.requests[0].path == "http://llm.invalid/v1/chat/completions"
    assert other.requests[0].headers["Proxy-Authorization"] == "Basic bWU6c2VjcmV0"
    assert complete(server.model(CHAT, HELLO)).text == "Hello"


def test_a_private_ca_is_trusted_once_the_environment_names_it(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Server(tls) as server:
        assert "SSL_CERT_FILE" in str(failure(server.model(CHAT, HELLO)))
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert complete(server.model(CHAT)).text == "Hello"
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
        with pytest.raises(ConfigError, match=r"absent\.pem"):
            complete(server.model(CHAT))


@pytest.mark.parametrize(
    "call",
    [
        "agent.run('go')",
        "asyncio.run(agent.run_async('go'))",
        "loop = asyncio.new_event_loop(); loop.run_until_complete(agent.run_async('go')); loop.close()",
    ],
)
def test_a_program_exits_without_warnings_or_the_price_table(server, call):
    server.replies = [HELLO]
    script = f"""
import asyncio, sys
from retinue import Agent
from retinue.models import OpenAIChat
agent = Agent(name="a", model=OpenAIChat("gpt-4o", base_url={server.url!r}))
assert "httptools" not in sys.modules
{call}
assert "genai_prices" not in sys.modules and "pydantic" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr, len(server.requests)) == (0, "", 1)
