"""The routes for what agents remember about a user."""

from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from retinue.core.errors import ConfigError, ForbiddenError
from retinue.server.client import CurrentClient
from retinue.server.ids import as_given
from retinue.server.problems import Json, invalid
from retinue.stores.retrieval.memories import LONGEST_MEMORY, StoredMemory

router = APIRouter(prefix="/v1/memories", tags=["Memories"])


class Memory(BaseModel):
    id: str
    text: str
    run_id: str = Field(description="The run that it came from.")
    user_id: str
    tenant: str | None
    created: float
    updated: float


class MemoryList(BaseModel):
    memories: list[Memory]


class Correction(BaseModel):
    model_config = ConfigDict(extra="forbid")
    text: str = Field(min_length=1, max_length=LONGEST_MEMORY)


async def _owner(
    client: CurrentClient,
    user_id: Annotated[str | None, Query(min_length=1, description="For an admin. Default: the caller.")] = None,
) -> dict[str, Any]:
    if not client.is_admin and user_id not in (None, client.user_id):
        raise ForbiddenError("Only an admin may reach another user's memories.")
    if not (user_id := user_id or client.user_id):
        raise invalid("user_id: Say whose memories.")
    return {"user_id": user_id, "tenant": client.tenant}


Owner = Annotated[dict[str, Any], Depends(_owner)]


def _public(client: CurrentClient, memory: StoredMemory) -> dict[str, Any]:
    run_id = as_given(memory.run_id) if memory.user_id == client.user_id else memory.run_id
    return {**msgspec.structs.asdict(memory), "run_id": run_id}


@router.get("", summary="List a user's memories", response_model=MemoryList)
async def list_memories(client: CurrentClient, owner: Owner) -> Json:
    """Newest first."""
    found = await client.service.runner.memories_async(**owner)
    return Json({"memories": [_public(client, memory) for memory in found]})


@router.patch("/{memory_id}", summary="Correct a memory", response_model=Memory)
async def correct_memory(client: CurrentClient, owner: Owner, memory_id: str, body: Correction) -> Json:
    try:
        return Json(_public(client, await client.service.runner.correct_memory_async(memory_id, body.text, **owner)))
    except ConfigError as error:
        raise invalid(f"text: {error}") from None


@router.delete("/{memory_id}", status_code=204, summary="Erase a memory")
async def delete_memory(client: CurrentClient, owner: Owner, memory_id: str) -> Response:
    await client.service.runner.delete_memory_async(memory_id, **owner)
    return Response(status_code=204)
