import asyncio
import ssl
import subprocess

import pytest
from fleet.team import team
from programs import need
from storage.services import cluster, temporal
from storage.support import run_async

from retinue import RetinueError, Runner
from retinue.cli.temporal_options import read_temporal
from retinue.temporal import Worker

pytestmark = pytest.mark.xdist_group("services")


async def forward(client_reader, client):
    server_reader, server = await asyncio.open_connection(cluster.HOST, temporal().port)

    async def copy(reader, writer):
        try:
            while data := await reader.read(65536):
                writer.write(data)
        finally:
            writer.close()

    await asyncio.gather(copy(client_reader, server), copy(server_reader, client), return_exceptions=True)


@run_async
async def test_a_run_is_handed_over_and_done_through_mutual_tls(tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    request = [need("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-out", certificate, "-keyout", key]
    subprocess.run([*request, *names], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    context.load_verify_locations(certificate)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    temporal()
    proxy = await asyncio.start_server(forward, cluster.HOST, 0, ssl=context)
    address = f"{cluster.HOST}:{proxy.sockets[0].getsockname()[1]}"
    monkeypatch.setenv("FLEET_FOLDER", str(tmp_path))

    def new_runner():
        return Runner(team, db=tmp_path / "runs.db", workers=read_temporal(address, "default", "tls", True))

    async with new_runner() as untrusting:
        with pytest.raises(RetinueError, match="TLS"):
            await Worker(untrusting).run_async()

    for name, path in {"SERVER_CA_CERT": certificate, "CLIENT_CERT": certificate, "CLIENT_KEY": key}.items():
        monkeypatch.setenv(f"TEMPORAL_TLS_{name}_PATH", str(path))
    async with new_runner() as runner:
        working = asyncio.create_task(Worker(runner).run_async())
        started = await runner.start_async("ship")
        assert (await runner.wait_async(started.run_id)).status == "completed"
        working.cancel()
        await asyncio.wait([working])
    proxy.close()
