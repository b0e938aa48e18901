"""Signing in to the official SDK's server, which is its own authorization server here."""

import asyncio
import logging
import secrets
import traceback
import webbrowser
from types import SimpleNamespace

import httpx2
import pytest
from mcp.client.oauth import AuthorizationRequiredError, InMemoryOAuthStore, OAuthApp
from mcp.server.auth import provider
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer as SdkServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.auth import OAuthToken
from mcp_tools.support import agent_with, offered, results
from serving.hosting import hosted
from starlette.requests import Request
from starlette.responses import JSONResponse

from retinue import ConfigError, RunError, Runner
from retinue.testing import call
from retinue.tools import MCPServer


class Authority:
    """Signs in whoever `person` names."""

    def __init__(self):
        self.person, self.sign_ins = "ada", 0
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        self.sign_ins += 1
        code = secrets.token_hex()
        fields = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = provider.AuthorizationCode(
            code=code, scopes=[], expires_at=2**40, client_id=client.client_id, subject=self.person, **fields
        )
        return provider.construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.get(code)

    async def load_refresh_token(self, client, token):
        return self.refresh.get(token)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, grant, scopes=None):
        return self.issue(client.client_id, grant.subject)

    exchange_refresh_token = exchange_authorization_code

    def issue(self, client_id, subject):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        about = {"client_id": client_id, "scopes": [], "subject": subject}
        self.access[access] = provider.AccessToken(token=access, **about)
        self.refresh[refresh] = provider.RefreshToken(token=refresh, **about)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


@pytest.fixture
def guarded():
    authority = Authority()

    async def app(scope, receive, send):
        if scope["type"] != "http":
            return None
        if scope["path"] == "/token" and authority.person == "robot":  # the SDK's server lacks this grant
            form = await Request(scope, receive).form()
            known = form["grant_type"] == "client_credentials" and form.get("client_secret") == "robot-secret"
            body = authority.issue("robot", "robot").model_dump() if known else {"error": "invalid_client"}
            return await JSONResponse(body, 200 if known else 401)(scope, receive, send)
        if not inner:
            started = asyncio.Event()
            inner.extend([server.streamable_http_app(stateless_http=False), asyncio.create_task(manage(started))])
            await started.wait()
        await inner[0](scope, receive, send)

    async def manage(started):
        async with server.session_manager.run():
            started.set()
            await asyncio.Event().wait()

    inner = []
    with hosted(app) as base:
        registration = ClientRegistrationOptions(enabled=True)
        settings = AuthSettings(
            issuer_url=base,
            resource_server_url=f"{base}/mcp",
            client_registration_options=registration,
            validate_token_resource=False,
        )
        server = SdkServer("vault", auth_server_provider=authority, auth=settings, log_level="CRITICAL")
        server.add_tool(lambda: get_access_token().subject, name="whoami")

        @server.tool()
        def complain() -> str:
            raise ToolError(f"{get_access_token().token} may not")

        yield SimpleNamespace(base=base, url=f"{base}/mcp", authority=authority)


def test_each_user_signs_in_for_themselves_and_their_failed_run_goes_on(guarded, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "retinue")
    app = OAuthApp("shop", store=InMemoryOAuthStore(), redirect_uri="http://127.0.0.1:1/{issuer_hash}/callback")
    server = MCPServer(url=guarded.url, auth=lambda ctx: app.auth(guarded.url, user_id=ctx.user_id))
    script = [call("whoami"), call("complain")], "done"

    async def main():
        agent = agent_with(server, *script, *script)
        async with Runner(agent, db=tmp_path / "runs.db") as runner, httpx2.AsyncClient(trust_env=False) as browser:
            for user in ("ada", "bob"):
                with pytest.raises(RunError, match="needs the user to sign in") as caught:
                    await runner.run_async("go", user_id=user)
                required = caught.value.__cause__.__cause__
                assert isinstance(required, AuthorizationRequiredError)
                guarded.authority.person = user
                page = await browser.get((await required.start_authorization(session_id="cookie")).url)
                await app.finish_authorization(page.headers["location"], user_id=user, session_id="cookie")
                await runner.resume_async(caught.value.run_id, user_id=user)
                assert results(agent)[0].text == user
                assert "<token> may not" in results(agent)[1].text

    asyncio.run(main())
    kept = caplog.text.encode() + b"".join(path.read_bytes() for path in tmp_path.glob("runs.db*") if path.is_file())
    assert not [token for token in [*guarded.authority.access, *guarded.authority.refresh] if token.encode() in kept]


def test_a_browser_sign_in_is_kept_privately_and_refreshed(guarded, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(webbrowser, "open", lambda url: httpx2.get(url, follow_redirects=True, trust_env=False))
    for _ in range(2):
        agent = agent_with(MCPServer(url=guarded.url, oauth=True), call("whoami"), "done")
        agent.run("go")
        assert results(agent)[0].text == "ada"
        guarded.authority.access.clear()
    assert guarded.authority.sign_ins == 1
    assert [path.stat().st_mode & 0o077 for path in (tmp_path / "retinue" / "oauth").iterdir()] == [0]


def test_a_service_signs_in_with_its_own_credentials(guarded):
    guarded.authority.person = "robot"
    settings = {"grant": "client_credentials", "issuer": guarded.base, "clientId": "robot"}
    server = MCPServer(url=guarded.url, oauth={**settings, "clientSecret": "robot-secret"})
    agent = agent_with(server, call("whoami"), "done")
    agent.run("go")
    assert results(agent)[0].text == "robot"
    server = MCPServer(url=guarded.url, oauth={**settings, "clientSecret": "wrong-secret"})
    with pytest.raises(RunError, match="cannot be signed in to") as caught:
        offered(server)
    assert "wrong-secret" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"oauth": "yes"}, "oauth must be true, false"),
        ({"oauth": {"grant": "client_credential"}}, "Did you mean 'client_credentials'"),
        ({"oauth": {"grant": "client_credentials", "client_id": "a"}}, "needs issuer, client_id and client_secret"),
        ({"oauth": True, "auth": httpx2.Auth()}, "not both"),
        ({"auth": "token"}, "A token goes in headers"),
        ({"headers": lambda: {"A": "b"}}, "takes only ctx"),
    ],
)
def test_wrong_sign_in_settings_are_refused_at_once(options, words):
    with pytest.raises(ConfigError, match=words):
        MCPServer(url="http://127.0.0.1:1/mcp", **options)
