"""Where a model is served and which key opens it, from its options and the environment."""

import os
from urllib.parse import SplitResult, urlsplit

from retinue.core.errors import ConfigError
from retinue.models.hosts import HOSTS, UNLISTED
from retinue.models.settings import Key, Settings


def remote_host(base_url: str | None) -> str | None:
    try:
        hostname = urlsplit(base_url or "").hostname
    except ValueError:
        return None
    return hostname if hostname and not is_loopback(hostname) else None


def provider_at(base_url: str | None) -> str | None:
    """The provider whose public address this is, if any."""
    if (hostname := remote_host(base_url)) is None:
        return None
    if hostname.endswith((".openai.azure.com", ".cognitiveservices.azure.com")):
        return "azure"
    return next((name for name, host in HOSTS.items() if urlsplit(host.url).hostname == hostname), None)


def is_loopback(hostname: str) -> bool:
    numeric = hostname.replace(".", "").isdigit()
    return hostname in ("localhost", "::1", "0.0.0.0") or (numeric and hostname.startswith("127."))


def find_url(owner: str, provider: str, settings: Settings, usual: str = "") -> SplitResult:
    host = HOSTS.get(provider, UNLISTED)
    source, text = ("base_url", settings.base_url) if settings.base_url else _first_set(host.url_variables)
    if not (text := text.strip() or usual or host.url):
        variable = f"Set {host.url_variables[0]} or pass" if host.url_variables else "Pass"
        raise ConfigError(f"{owner} has no address. {variable} base_url=.")
    if source == "OLLAMA_HOST" and "://" not in text:
        text = f"http://{text}" if text.rpartition(":")[2].isdigit() else f"http://{text}:11434"
    try:
        url = urlsplit(text)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0 and " " not in text
    except ValueError:
        valid = False
    if not valid:
        raise ConfigError(f"{owner}: {source} must be a URL that starts with http:// or https://.")
    path = url.path.rstrip("/")
    if provider == "azure" and path in ("", "/openai"):
        path = "/openai/v1"
    elif not path and provider != "openai":  # these providers' own tools take a bare host
        path = urlsplit(host.url).path
    return url._replace(path=path, fragment="")


def find_key(owner: str, provider: str, settings: Settings, url: SplitResult) -> Key:
    """The key, or "" for a server that may not need one."""
    variables = HOSTS.get(provider, UNLISTED).key_variables
    key = _first_set(variables)[1] if settings.api_key is None else settings.api_key
    if callable(key):
        return key
    if not key.strip() and provider_at(url.geturl()) == provider and not _brings_credentials(settings):
        raise ConfigError(f"{owner} needs a key. Set {variables[0]} or pass api_key=. The model 'local' needs none.")
    return key.strip()


def _brings_credentials(settings: Settings) -> bool:
    headers = settings.extra_headers or {}
    return callable(headers) or any(str(name).lower().endswith(("authorization", "api-key")) for name in headers)


def _first_set(variables: tuple[str, ...]) -> tuple[str, str]:
    return next(((name, os.environ[name]) for name in variables if os.environ.get(name)), ("", ""))
