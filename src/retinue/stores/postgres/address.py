"""A database's URL: connecting to it, and speaking of it without its password."""

import re
import ssl
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlsplit

import asyncpg

from retinue.core.errors import ConfigError, StoreError

if TYPE_CHECKING:
    Connection = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

_SETTINGS = {
    "application_name": "retinue",
    "default_transaction_isolation": "read committed",
    "jit": "off",
    # Every statement has an index to use. A plan made while a table was small would go on scanning it as it grew.
    "enable_seqscan": "off",
    # A machine that vanishes sends no goodbye. These make the server drop its lock within about 20 seconds.
    "tcp_keepalives_idle": "5",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "3",
    "tcp_user_timeout": "20000",
}
# Connection faults, a shutdown or start in progress, too many connections, a deadlock, and a primary turned standby.
_PASSING = ("08", "57P01", "57P02", "57P03", "57P05", "53300", "40", "25006")
_ADVICE = {
    "28": "Check the user and the password.",
    "3D000": "Create the database first.",
    "3F000": "Create the schema that search_path names.",
    "42501": "The user must be able to create tables on first use, and to read and write them afterwards.",
    "42P07": "Another program has a table of that name. Choose another database, or a schema with ?search_path=NAME.",
    "42704": "Take it out of the URL.",
    "53100": "Free some space on the server.",
}
_CHOOSING = "host", "port", "dbname", "search_path", "options"  # the parameters that may choose another store
_IS_A_POOLER = "This is a pooler. Add ?direct=HOST:PORT to the URL, with the address of PostgreSQL itself."
_POOLER_REFUSES = "A pooler does not pass settings on. Take it out of the URL, and use ALTER ROLE ... SET."
_DIRECT = re.compile(r"(?:postgres(?:ql)?://)?(?:(?P<user>[^:@/?#]+)@)?(?P<hosts>[^@/?#\s]+)(?P<path>/[^@/?#]+)?")
# libpq's own parameters, which asyncpg would send to the server as settings. Those that demand nothing are dropped.
_CLIENT_ONLY = re.compile(
    r"connect_timeout=\d+|keepalives\w*=\d+|(channel_binding|gssencmode)=(disable|prefer)|direct=.*"
)


class Address:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            hosts = parts.netloc.rpartition("@")[2]
            options = dict(parse_qsl(parts.query))
            # An unescaped / ? # or @ in a password would make a part of it pass for the host or the database.
            valid = parts.netloc.count("@") < 2 and "@" not in parts.path + parts.fragment
            valid &= "password=" not in parts.path
            valid &= not any("@" in name for name in re.findall(r"(?:^|&)([^=&]*)", parts.query))
            valid &= all(re.fullmatch(r"(\[[^]]*\]|[^:]*)(:\d{1,5})?", host) for host in hosts.split(","))
        except ValueError:
            valid = False
        if not valid:
            raise ConfigError(
                "The database's URL is malformed. Write postgresql://USER:PASSWORD@HOST:PORT/NAME, "
                "and percent-encode any of / ? # @ [ ] in the password."
            )
        base, _, query = url.partition("?")
        kept = "&".join(pair for pair in query.split("&") if not _CLIENT_ONLY.fullmatch(pair))
        self._url = f"{base}?{kept}"
        # With `direct`, this address is a pooler's.
        direct = dict(parse_qsl(query, keep_blank_values=True)).get("direct")
        self.direct = None if direct is None else Address(_direct_url(parts._replace(query=kept), direct))
        seconds = options.get("connect_timeout", "")
        self._connect_seconds = (int(seconds) if seconds.isdecimal() else 0) or 5
        if "require" in (options.get("channel_binding"), options.get("gssencmode")):
            raise ConfigError(
                "The PostgreSQL driver has no channel binding or GSS encryption. Take those out of the database's "
                "URL, and use sslmode=verify-full to be sure of the server."
            )
        settings = ["application_name"] if self.direct else _SETTINGS  # a pooler refuses the others
        self._settings = {name: _SETTINGS[name] for name in settings if name not in options}
        secrets = (parts.password, unquote(parts.password or ""), options.get("password"), options.get("sslpassword"))
        self._secrets = [secret for secret in secrets if secret]
        self._names_certificates = not options.keys().isdisjoint(("sslrootcert", "sslcert", "sslkey", "sslcrl"))
        self.name = f"PostgreSQL at {hosts}{parts.path}"
        chosen = [f"{name}={options[name]}" for name in _CHOOSING if name in options]
        self.location = " ".join([self.name, *chosen])

    async def connect(self, timeout: float) -> Connection:
        return await asyncpg.connect(
            self._url,
            timeout=self._connect_seconds,
            command_timeout=timeout,
            server_settings=self._settings,
            statement_cache_size=0 if self.direct else 100,  # a prepared statement stays on one server connection
        )

    def explain(self, error: BaseException) -> StoreError:
        """The cause is left out, because a driver's exception may quote the URL."""
        if isinstance(error, StoreError):
            return error
        reason = str(error).partition("\n")[0].rstrip(".") or "it did not answer in time"
        for secret in self._secrets:
            reason = reason.replace(secret, "***")
        state = sqlstate(error)
        advice = next((text for prefix, text in _ADVICE.items() if state.startswith(prefix)), "")
        if isinstance(error, FileNotFoundError) and self._names_certificates:
            advice = "Check the certificate files that the URL names."
        elif "unsupported startup parameter" in reason:
            advice = _POOLER_REFUSES if self.direct else _IS_A_POOLER
        elif isinstance(error, ssl.SSLError) or "rejected SSL" in reason:
            advice = "Check the port, sslmode and the certificates."
        elif isinstance(error, OSError):
            advice = "Check that it is running, and that the host and the port are right."
        return StoreError(f"Cannot use {self.name}: {reason}. {advice}".rstrip())


def _direct_url(pooled: SplitResult, direct: str) -> str:
    """The pooler's URL, with the parts that `direct` gives in place of its own."""
    given = _DIRECT.fullmatch(direct)
    if given is None:
        raise ConfigError(
            "direct= in the database's URL takes HOST:PORT, or USER@HOST:PORT/NAME. It has no password or "
            "parameters, as it uses the URL's own."
        )
    user, colon, password = pooled.netloc.rpartition("@")[0].partition(":")
    login = f"{quote(given['user']) if given['user'] else user}{colon}{password}"
    netloc = f"{login}@{given['hosts']}" if login else given["hosts"]
    return pooled._replace(netloc=netloc, path=quote(given["path"] or "") or pooled.path).geturl()


def sqlstate(error: BaseException) -> str:
    return getattr(error, "sqlstate", None) or ""


def may_pass(error: BaseException) -> bool:
    """Whether to try again on a new connection."""
    if isinstance(error, asyncpg.PostgresError):
        return sqlstate(error).startswith(_PASSING)
    faults = OSError, asyncpg.InterfaceError, asyncpg.InternalClientError, asyncpg.TargetServerAttributeNotMatched
    return isinstance(error, faults) and not isinstance(error, ValueError)
