"""How a run or a session is named in a store that many tenants share."""

import json

# An id alone names something that has no tenant. A pair is a tenant and an id, so no id can pass for another tenant's.
Key = str | tuple[str, str]


def key_of(name: str, tenant: str | None) -> Key:
    return name if tenant is None else (tenant, name)


def id_of(key: Key) -> str:
    return key if isinstance(key, str) else key[1]


def tenant_of(key: Key) -> str | None:
    return None if isinstance(key, str) else key[0]


def run_topic(run: Key) -> str:
    return f"run:{run}" if isinstance(run, str) else f"run{json.dumps(run)}"


def session_topic(session: Key) -> str:
    return f"session:{session}" if isinstance(session, str) else f"session{json.dumps(session)}"
