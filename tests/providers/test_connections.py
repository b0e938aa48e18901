"""HTTP as it comes off the wire, byte for byte, and tunnels through a proxy."""

import asyncio
import contextlib
import gzip
import json
import socket
import ssl

import pytest
import trustme
from yarl import URL

from retinue import Agent, RunError
from retinue.models import OpenAIChat
from retinue.models.network import proxy_for
from retinue.models.pool import Origin, Pool

BODY = json.dumps({"choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}]}).encode()
PACKED = gzip.compress(BODY)
MEMBERS = b"".join(map(gzip.compress, (BODY[:9], b"", BODY[9:])))
OK = b"HTTP/1.1 200 OK\r\n"
GZIP = b"Content-Encoding: gzip\r\n"


def sized(body, head=OK):
    return b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body)


def answering(reply, heads, piece=1 << 20):
    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
            heads.append(head := await reader.readuntil(b"\r\n\r\n"))
            await reader.readexactly(int(head.split(b"Content-Length: ")[1]))
            for start in range(0, len(reply), piece):
                writer.write(reply[start : start + piece])
                await asyncio.sleep(0)
            await writer.drain()

    return serve


async def ask(url, **options):
    model = OpenAIChat("m", base_url=url, api_key="key", retries=0, **options)
    try:
        return (await Agent(name="a", model=model).run_async("hi")).output
    except RunError as error:
        return error.__cause__


def exchange(reply, piece=1 << 20, host="127.0.0.1", **options):
    async def main():
        async with await asyncio.start_server(answering(reply, [], piece), "127.0.0.1", 0) as server:
            return await ask(f"http://{host}:{server.sockets[0].getsockname()[1]}/v1", **options)

    return asyncio.run(main())


@pytest.mark.parametrize("piece", [1, 7, 1 << 20])
@pytest.mark.parametrize(
    "reply",
    [
        sized(BODY),
        b"HTTP/1.0 200 OK\r\n\r\n" + BODY,
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + sized(BODY),
        b"%bTransfer-Encoding: chunked\r\n\r\n%x;x=1\r\n%b\r\n0\r\nTrailer: 1\r\n\r\n" % (OK, len(BODY), BODY),
        sized(PACKED, OK + b"content-encoding: GZIP\r\n"),
        sized(MEMBERS, OK + GZIP),
        sized(PACKED + b"\0\0\r\n", OK + GZIP),
    ],
    ids=["sized", "until closed", "interim replies", "chunked", "compressed", "several members", "padded"],
)
def test_every_framing_of_a_reply_is_read_however_it_is_split(reply, piece):
    assert exchange(reply, piece) == "Hello"


def test_a_host_name_is_looked_up_and_a_long_reply_is_read_whole():
    assert exchange(sized(BODY + b" " * 3_000_000), host="localhost") == "Hello"


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"", "hung up"),
        (sized(BODY)[:-5], "hung up"),
        (b"SSH-2.0-OpenSSH\r\n", "not valid HTTP"),
        (OK + b"X: " + b"x" * 1_000_000, "headers are too large"),
        (sized(BODY, OK + GZIP), "cannot be decompressed"),
    ],
    ids=["nothing", "cut short", "another protocol", "endless header", "false encoding"],
)
def test_a_broken_reply_is_a_connection_error_that_names_the_cause(reply, cause):
    error = exchange(reply)
    assert error.kind == "connection" and cause in str(error)


@pytest.mark.parametrize("members", [1, 1000])
def test_the_size_limit_counts_a_compressed_reply_as_it_unpacks(members):
    reply = sized(gzip.compress(BODY + b" " * (1_000_000 // members)) * members, OK + GZIP)
    assert exchange(reply, max_reply_bytes=10_000).kind == "too_large"


def test_an_error_in_several_gzip_members_is_read_whole():
    body = gzip.compress(b'{"error": {"message": "prompt is') + gzip.compress(b' too long"}}')
    assert exchange(sized(body, b"HTTP/1.1 400 Bad Request\r\n" + GZIP)).kind == "context_window"


@pytest.mark.parametrize(("proxy_scheme", "status"), [("http", 200), ("https", 200), ("http", 407)])
def test_https_goes_through_a_proxy_in_a_tunnel_that_hides_the_key(tmp_path, monkeypatch, proxy_scheme, status):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("llm.invalid", "127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("no_proxy", "example.invalid")
    seen_by_proxy, seen_by_server = [], []

    async def tunnel(reader, writer):
        seen_by_proxy.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 %d Said\r\n\r\n" % status)
        if status == 200:
            await writer.start_tls(tls)
            await answering(sized(BODY), seen_by_server)(reader, writer)
        writer.close()

    async def main():
        async with await asyncio.start_server(
            tunnel, "127.0.0.1", 0, ssl=tls if proxy_scheme == "https" else None
        ) as proxy:
            monkeypatch.setenv(
                "https_proxy", f"{proxy_scheme}://me:secret@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
            )
            return await ask("https://llm.invalid/v1")

    outcome = asyncio.run(main())
    assert seen_by_proxy == [
        b"CONNECT llm.invalid:443 HTTP/1.1\r\nHost: llm.invalid:443\r\nProxy-Authorization: Basic bWU6c2VjcmV0\r\n\r\n"
    ]
    if status == 200:
        assert outcome == "Hello"
        assert seen_by_server[0].startswith(b"POST /v1/chat/completions HTTP/1.1\r\nHost: llm.invalid\r\n")
        assert b"Bearer key" in seen_by_server[0] and b"Proxy" not in seen_by_server[0]
    else:
        assert "the proxy answered 407" in str(outcome) and "user:password" in str(outcome)


@pytest.mark.parametrize(
    ("host", "direct"),
    [
        ("llm.corp.invalid", True),
        ("llm.plain.invalid", True),
        ("192.0.2.7", True),
        ("[2001:db8::7]", True),
        ("notcorp.invalid", False),
        ("198.51.100.7", False),
    ],
)
def test_no_proxy_takes_suffixes_wildcards_and_ranges(monkeypatch, host, direct):
    monkeypatch.setenv("https_proxy", "127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", "plain.invalid, *.corp.invalid,192.0.2.0/24,2001:db8::/32,")
    assert proxy_for(f"https://{host}/v1") == (None if direct else URL("http://127.0.0.1:3128"))


def test_a_connection_to_a_named_host_is_kept_alive_while_the_model_thinks():
    async def main():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            pool = Pool()
            connection = await pool.open(Origin("localhost", listener.getsockname()[1], None, None, None))
            probing = connection.transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            await pool.close()
            return probing

    assert asyncio.run(main())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_cancel_at_any_point_of_connecting_leaves_no_socket_open(host):
    async def main(listener):
        loop, pool, reached = asyncio.get_running_loop(), Pool(), 0
        origin = Origin(host, listener.getsockname()[1], None, None, None)
        (await pool.open(origin)).close()  # the name is now known
        for turns in range(30):
            opening = asyncio.create_task(pool.open(origin))
            for _ in range(turns):
                await asyncio.sleep(0)
            opening.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                (await opening).close()
        with contextlib.suppress(BlockingIOError):
            while True:
                with listener.accept()[0] as peer:
                    peer.setblocking(False)
                    assert await asyncio.wait_for(loop.sock_recv(peer, 1), 30) == b""
                    reached += 1
        return reached

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        assert asyncio.run(main(listener)) > 1
