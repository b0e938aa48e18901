"""The options that say who may call a server, and what they see. `serve` and `ui` share them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retinue.core.errors import ConfigError

if TYPE_CHECKING:
    from retinue.server import OIDC

Tokens = Annotated[
    Path | None,
    typer.Option(
        "--tokens",
        metavar="FILE",
        help="Lines of USER:TOKEN [tenant=NAME] [roles=A,B]. $RETINUE_TOKENS takes the same, with commas.",
    ),
]
AllowHost = Annotated[
    list[str] | None,
    typer.Option("--allow-host", metavar="NAME", help="A Host to accept, as from a proxy. Repeatable."),
]
AllowOrigin = Annotated[
    list[str] | None, typer.Option("--allow-origin", metavar="URL", help="A site whose pages may call. Repeatable.")
]
Tenant = Annotated[
    str | None, typer.Option("--tenant", metavar="ID", help="With no sign-in, the tenant whose runs it serves.")
]
Issuer = Annotated[
    str | None, typer.Option("--oidc-issuer", metavar="URL", help="Accept JWTs from this OpenID Connect issuer.")
]
Audience = Annotated[
    list[str] | None, typer.Option("--oidc-audience", metavar="NAME", help="What a JWT must be for. Repeatable.")
]
UserClaim = Annotated[
    str | None, typer.Option("--user-claim", metavar="CLAIM", help="Where a JWT has the user id. Default: sub.")
]
TenantClaim = Annotated[str | None, typer.Option("--tenant-claim", metavar="CLAIM", help="Where it has the tenant.")]
RolesClaim = Annotated[str | None, typer.Option("--roles-claim", metavar="CLAIM", help="Where it has the roles.")]
Hide = Annotated[
    list[str] | None,
    typer.Option(
        "--hide", metavar="PARTS", help="Show these only to admins: any of instructions,state,tool_results,errors."
    ),
]


def read_oidc(issuer: str | None, audience: list[str] | None, **claims: str | None) -> "OIDC | None":
    given = {name: claim for name, claim in claims.items() if claim is not None}
    if issuer is None:
        if audience or given:
            flag = "oidc-audience" if audience else next(iter(given)).replace("_", "-")
            raise ConfigError(f"--{flag} needs --oidc-issuer URL.")
        return None
    if not audience:
        raise ConfigError("--oidc-issuer needs --oidc-audience, or a token made for any other service would do.")
    from retinue.server import OIDC

    return OIDC(issuer, audience=audience, **given)


def read_access(
    host: str, file: Path | None, oidc: "OIDC | None", hosts: list[str] | None, hide: list[str] | None
) -> dict[str, Any]:
    """Arguments for `create_app`."""
    from retinue.server.addresses import is_loopback
    from retinue.server.tokens import VARIABLE, read_tokens

    tokens = read_tokens(file)
    if tokens is None and oidc is None and not is_loopback(host):
        raise ConfigError(
            f"On {host!r}, anyone on the network could use and read every run."
            f" Set {VARIABLE}=USER:TOKEN, give --tokens FILE or --oidc-issuer URL, or leave --host out."
        )
    return {
        "tokens": tokens,
        "authenticate": oidc,
        "allowed_hosts": hosts or (() if is_loopback(host) else None),
        "hide": [part.strip().replace("-", "_") for parts in hide or () for part in parts.split(",")],
    }
