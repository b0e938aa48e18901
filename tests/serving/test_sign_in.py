import time
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from serving.desk import desk
from serving.hosting import DESK, process, refusal, served, until
from serving.issuer import Issuer

from retinue import Caller, ConfigError
from retinue.server import OIDC, oidc
from retinue.server.tokens import read_tokens


@pytest.fixture
def issuer(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(oidc, "_FETCH_GAP_SECONDS", 0)
    with Issuer() as issuer:
        yield issuer


def info(api, token):
    return api.get("/v1/info", headers={"Authorization": f"Bearer {token}"})


def who(api, token):
    described = info(api, token).raise_for_status().json()
    return described["user_id"], described["tenant"], described["roles"]


def test_the_command_takes_jwts_and_fixed_tokens_side_by_side(issuer, tmp_path):
    flags = ["--oidc-issuer", issuer.url, "--oidc-audience", "agents", "--user-claim", "email"]
    flags += ["--tenant-claim", "https://example.test/org", "--roles-claim", "realm_access.roles"]
    claims = {"email": "ada@example.test", "https://example.test/org": 7, "realm_access": {"roles": ["manager"]}}
    with process("serve", DESK, "--db", tmp_path / "r.db", *flags, RETINUE_TOKENS="cron:t tenant=7") as (_, api):
        assert who(api, issuer.token(**claims, aud=["other", "agents"])) == ("ada@example.test", "7", ["manager"])
        assert who(api, "t") == ("cron", "7", [])
        assert refusal(api.get("/v1/info")) == (401, "unauthenticated")


def test_a_token_that_is_wrong_in_any_way_is_refused_with_the_reason(issuer):
    unsigned = {"iss": issuer.url, "aud": "agents", "sub": "ada", "org": "acme", "exp": time.time() + 600}
    tokens = [
        ("has expired", issuer.token(org="acme", exp=time.time() - 120)),
        ("not yet valid", issuer.token(org="acme", nbf=time.time() + 120)),
        ('"exp"', issuer.token(org="acme", exp=None)),
        ("another audience", issuer.token(org="acme", aud="mail")),
        ("another issuer", issuer.token(org="acme", iss=issuer.url[:-1])),
        ("signature", issuer.token(org="acme", key=ec.generate_private_key(ec.SECP256R1()))),
        ("signature", issuer.token(org="acme", key_id="unknown")),
        ("public-key", jwt.encode(unsigned, None, "none")),
        ("public-key", jwt.encode(unsigned, "s" * 32, "HS256", headers={"kid": "first"})),
        ("'org'", issuer.token()),
        ("'org'", issuer.token(org=["acme", "bolt"])),
        ("'sub'", issuer.token(org="acme", sub=None)),
        ("'scope'", issuer.token(org="acme", scope={"admin": False})),
        ("not a JWT", "a.b.c"),
    ]
    with served(desk, authenticate=OIDC(issuer.url, audience="agents", tenant_claim="org", roles_claim="scope")) as api:
        for reason, token in tokens:
            response = api.post("/v1/runs", json={"input": "hi"}, headers={"Authorization": f"Bearer {token}"})
            assert refusal(response) == (401, "unauthenticated") and reason in response.json()["error"]["message"]
            assert token not in response.text
        api.headers["Authorization"] = f"Bearer {issuer.token(org='acme', scope='read admin')}"
        assert api.get("/v1/info").json()["roles"] == ["read", "admin"]
        assert api.ids() == []


def test_a_new_key_works_at_once_and_a_withdrawn_one_stops_working(issuer, monkeypatch):
    with served(desk, authenticate=OIDC(issuer.url, audience="agents")) as api:
        first = issuer.token()
        assert [who(api, first)[0] for _ in range(3)] == ["ada"] * 3 and issuer.fetches == 1
        issuer.rotate("second", "RS256")
        second = issuer.token()
        assert who(api, second)[0] == "ada"
        assert info(api, first).status_code == 401
        issuer.rotate("third")
        monkeypatch.setattr(oidc, "_REFRESH_SECONDS", 0)
        until(lambda: info(api, second).status_code == 401)


def test_tokens_with_unknown_keys_share_one_fetch(issuer, monkeypatch):
    monkeypatch.setattr(oidc, "_FETCH_GAP_SECONDS", 0.5)
    with served(desk, authenticate=OIDC(issuer.url, audience="agents")) as api, ThreadPoolExecutor(20) as pool:
        began = time.monotonic()
        statuses = set(pool.map(lambda n: info(api, issuer.token(key_id=f"key-{n}")).status_code, range(20)))
        assert statuses == {401} and issuer.fetches <= 1 + (time.monotonic() - began) / 0.5


def test_known_keys_outlast_an_outage_of_the_issuer(issuer, monkeypatch, caplog):
    with served(desk, authenticate=OIDC(issuer.url, audience="agents")) as api:
        issuer.down = True
        assert refusal(info(api, issuer.token())) == (503, "issuer_unavailable") and "502" in caplog.text
        issuer.down = False
        assert who(api, issuer.token())[0] == "ada"
        issuer.down = True
        monkeypatch.setattr(oidc, "_REFRESH_SECONDS", 0)
        assert [who(api, issuer.token())[0] for _ in range(3)] == ["ada"] * 3


def test_an_issuer_that_is_named_inexactly_is_explained_in_the_log(issuer, caplog):
    with served(desk, authenticate=OIDC(f"{issuer.url}/", audience="agents")) as api:
        assert info(api, issuer.token()).status_code == 503
    assert f"it calls itself {issuer.url!r}" in caplog.text


@pytest.mark.parametrize(
    ("url", "audience"), [("http://id.example.test", "a"), ("id.example.test", "a"), ("https://id.example.test", [])]
)
def test_an_issuer_without_tls_or_an_audience_is_refused(url, audience):
    with pytest.raises(ConfigError):
        OIDC(url, audience=audience)


def test_a_function_may_return_a_caller():
    with served(desk, authenticate=lambda _: Caller("max", tenant="acme", roles=["manager"])) as api:
        assert who(api, "any") == ("max", "acme", ["manager"])


@pytest.mark.parametrize(
    ("line", "caller"),
    [
        ("ada:t tenant=acme roles=manager,admin", Caller("ada", tenant="acme", roles=["manager", "admin"])),
        ("org:ada: t\trole=billing:approve role=b  # on leave: May", Caller("org:ada", roles=["billing:approve", "b"])),
        (
            'cn=Ada ou=staff:t tenant="Acme Inc" roles=a, b',
            Caller("cn=Ada ou=staff", tenant="Acme Inc", roles=["a", "b"]),
        ),
    ],
)
def test_a_tokens_file_gives_a_tenant_and_roles(tmp_path, line, caller):
    (tmp_path / "tokens").write_text(line)
    assert read_tokens(tmp_path / "tokens") == {"t": caller}


@pytest.mark.parametrize(
    "rest", ["tennant=a", "tenant=", "tenant=a tenant=b", "roles=a,", "tenant: acme", 'role="a', "acme"]
)
def test_a_mistyped_setting_in_a_tokens_file_is_refused_without_showing_the_token(tmp_path, rest):
    (tmp_path / "tokens").write_text(f"ada:s3cret {rest}")
    with pytest.raises(ConfigError, match="entry 1") as caught:
        read_tokens(tmp_path / "tokens")
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize("fields", [{"user_id": ""}, {"tenant": ""}, {"roles": "admin"}, {"roles": [None]}])
def test_a_caller_refuses_what_would_be_misread(fields):
    with pytest.raises(ConfigError):
        Caller(**{"user_id": "ada", **fields})
