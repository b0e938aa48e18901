"""The agent card: what a member is for, and where to call it."""

from typing import Any
from urllib.parse import quote

from a2a import types as a2a
from fastapi import Request
from google.protobuf.json_format import MessageToDict

from retinue.a2a.extension import URI
from retinue.a2a.parts import JSON
from retinue.member import Member
from retinue.server.service import Service

_INPUT_MODES = ["text/plain", JSON, "image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"]


def named_member(request: Request) -> str | None:
    """The member in the request's path, if it names one."""
    name: str = request.path_params.get("member", "").removesuffix("/")
    return name or None


def member_of(service: Service, name: str | None) -> Member[Any]:
    member: Member[Any] = service.runner_for(name or next(iter(service.members), None)).member
    return member


def card_of(request: Request) -> dict[str, Any]:
    service, name = request.app.state.service, named_member(request)
    member = member_of(service, name)
    listed = [member] if name else list(service.members.values())
    # `base_url` would leave out where the app is mounted.
    root = str(request.url.replace(path=f"{request.scope.get('root_path', '')}/a2a", query=""))
    urls = {each.name: f"{root}/{quote(each.name, safe='')}" for each in listed}
    description = _description(member)
    if len(listed) > 1:
        description += f" This server's other skills are agents of their own, at {root}/NAME."
    extension = a2a.AgentExtension(
        uri=URI, description="Safe retries, progress, approvals and usage.", params={"members": urls}
    )
    card = a2a.AgentCard(
        name=member.name,
        description=description,
        version=request.app.version,
        supported_interfaces=[
            a2a.AgentInterface(url=urls[name] if name else root, protocol_binding="JSONRPC", protocol_version="1.0")
        ],
        capabilities=a2a.AgentCapabilities(streaming=True, push_notifications=False, extensions=[extension]),
        default_input_modes=_INPUT_MODES,
        default_output_modes=["text/plain", JSON],
        skills=[
            a2a.AgentSkill(id=each.name, name=each.name, description=_description(each), tags=[each.kind])
            for each in listed
        ],
    )
    if request.app.state.takes_bearer:
        card.security_schemes["bearer"].http_auth_security_scheme.scheme = "Bearer"
        card.security_requirements.add().schemes["bearer"].SetInParent()
    return MessageToDict(card)


def _description(member: Member[Any]) -> str:
    return member.description or f"The {member.kind.replace('_', ' ')} {member.name}."
