"""A runtime for teams of LLM agents."""

from typing import TYPE_CHECKING

from retinue.core.lazy import lazy_exports

if TYPE_CHECKING:
    from retinue.core.callers import Caller
    from retinue.core.context import Context
    from retinue.core.errors import (
        BusyError,
        ConfigError,
        ForbiddenError,
        LimitError,
        ModelError,
        NotFoundError,
        PausedError,
        ReplayError,
        RetinueError,
        RunError,
        StoreError,
        StuckError,
        ToolError,
    )
    from retinue.core.files import File
    from retinue.core.hooks import Hooks
    from retinue.core.limits import ErrorPolicy, Limits
    from retinue.core.messages import Message, ModelRequest, ModelResponse, ToolCall
    from retinue.core.patterns import PatternContext
    from retinue.core.pauses import Approve, Deny, Outcome, Request
    from retinue.core.quotas import Quota
    from retinue.core.usage import Usage
    from retinue.engine.reading.result import RunResult
    from retinue.engine.runner import Runner
    from retinue.engine.streams import AsyncStream, Stream
    from retinue.member import Member, Pattern
    from retinue.members.agent import Agent
    from retinue.members.files import load
    from retinue.members.flows import Loop, Parallel, Pipeline
    from retinue.members.group_chat import GroupChat
    from retinue.members.handoff import Handoff
    from retinue.members.history import History
    from retinue.members.remote.agent import RemoteAgent
    from retinue.members.team import Team
    from retinue.members.workflow import workflow
    from retinue.tools.ask import ask_user
    from retinue.tools.base import Tool
    from retinue.tools.function import tool
    from retinue.view import watch
else:
    __getattr__, __dir__ = lazy_exports(
        globals(),
        {
            "retinue.core.callers": "Caller",
            "retinue.core.context": "Context",
            "retinue.core.errors": "BusyError ConfigError ForbiddenError LimitError ModelError NotFoundError "
            "PausedError ReplayError RetinueError RunError StoreError StuckError ToolError",
            "retinue.core.files": "File",
            "retinue.core.hooks": "Hooks",
            "retinue.core.limits": "ErrorPolicy Limits",
            "retinue.core.messages": "Message ModelRequest ModelResponse ToolCall",
            "retinue.core.pauses": "Approve Deny Outcome Request",
            "retinue.core.quotas": "Quota",
            "retinue.core.usage": "Usage",
            "retinue.core.patterns": "PatternContext",
            "retinue.member": "Member Pattern",
            "retinue.engine.reading.result": "RunResult",
            "retinue.engine.runner": "Runner",
            "retinue.engine.streams": "AsyncStream Stream",
            "retinue.members.agent": "Agent",
            "retinue.members.files": "load",
            "retinue.members.flows": "Loop Parallel Pipeline",
            "retinue.members.group_chat": "GroupChat",
            "retinue.members.handoff": "Handoff",
            "retinue.members.history": "History",
            "retinue.members.remote.agent": "RemoteAgent",
            "retinue.members.team": "Team",
            "retinue.members.workflow": "workflow",
            "retinue.tools.ask": "ask_user",
            "retinue.tools.base": "Tool",
            "retinue.tools.function": "tool",
            "retinue.view": "watch",
        },
        modules=("events", "models", "testing", "tools"),
    )

__all__ = [
    "Agent",
    "Approve",
    "AsyncStream",
    "BusyError",
    "Caller",
    "ConfigError",
    "Context",
    "Deny",
    "ErrorPolicy",
    "File",
    "ForbiddenError",
    "GroupChat",
    "Handoff",
    "History",
    "Hooks",
    "LimitError",
    "Limits",
    "Loop",
    "Member",
    "Message",
    "ModelError",
    "ModelRequest",
    "ModelResponse",
    "NotFoundError",
    "Outcome",
    "Parallel",
    "Pattern",
    "PatternContext",
    "PausedError",
    "Pipeline",
    "Quota",
    "RemoteAgent",
    "ReplayError",
    "Request",
    "RetinueError",
    "RunError",
    "RunResult",
    "Runner",
    "StoreError",
    "Stream",
    "StuckError",
    "Team",
    "Tool",
    "ToolCall",
    "ToolError",
    "Usage",
    "ask_user",
    "load",
    "tool",
    "watch",
    "workflow",
]
