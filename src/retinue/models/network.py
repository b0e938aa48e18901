"""What the environment says of the network: which proxy to use, and which certificates to trust."""

import contextlib
import os
import ssl
import sys
from functools import cache
from ipaddress import ip_address, ip_network
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from retinue.core.errors import ConfigError
from retinue.models.address import is_loopback

if TYPE_CHECKING:
    from yarl import URL


def proxy_for(target: str) -> "URL | None":
    # Linux has no proxy settings but these variables, and what follows is slow to import.
    has_none = sys.platform == "linux" and not any(name.lower().endswith("_proxy") for name in os.environ)
    if has_none or is_loopback(urlsplit(target).hostname or ""):
        return None
    from urllib.request import getproxies, proxy_bypass

    from yarl import URL

    url, proxies = URL(target), getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    if any(_covers(entry.strip().lower(), url.host or "") for entry in proxies.get("no", "").split(",")):
        return None
    try:
        proxy = URL(address if "://" in address else f"http://{address}")
    except ValueError:
        proxy = URL()
    if proxy.scheme not in ("http", "https") or not proxy.host:
        raise ConfigError(
            f"Only HTTP proxies work. Set {url.scheme.upper()}_PROXY to one, or list the host in NO_PROXY."
        )
    return proxy


def _covers(entry: str, host: str) -> bool:
    """The forms of a NO_PROXY entry that the standard library does not know: a wildcard and a range of addresses."""
    with contextlib.suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    return entry.startswith("*") and host.endswith(entry[1:])


def trusted() -> ssl.SSLContext:
    names = "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"
    bundle = next((os.environ[name] for name in names if os.environ.get(name)), None)
    folder = os.environ.get("SSL_CERT_DIR") or None
    return _tls_context(bundle, folder)


@cache
def _tls_context(bundle: str | None, folder: str | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=bundle, capath=folder) if bundle or folder else _usual_context()
    except OSError as error:
        raise ConfigError(
            f"Cannot load the CA bundle {bundle or folder!r} that the environment names: {error}"
        ) from None
    context.set_alpn_protocols(["http/1.1"])
    return context


def _usual_context() -> ssl.SSLContext:
    """Some builds of Python, such as python.org's for macOS, come with no certificates. The system's are used then."""
    paths = ssl.get_default_verify_paths()
    if not paths.cafile and not paths.capath:
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return ssl.create_default_context()
