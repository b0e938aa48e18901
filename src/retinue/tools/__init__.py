"""Ready-made tools: a workspace's files and shell, and MCP servers."""

from typing import TYPE_CHECKING

from retinue.core.lazy import lazy_exports

if TYPE_CHECKING:
    from retinue.tools.frontend import FrontendTools
    from retinue.tools.mcp import MCPServer, load_mcp_servers
    from retinue.tools.openapi import OpenAPI
    from retinue.tools.provider_tools import CodeExecution, WebSearch
    from retinue.tools.retrieval.embedders.hosted import Embedder
    from retinue.tools.retrieval.knowledge import Knowledge
    from retinue.tools.retrieval.memory import Memory
    from retinue.tools.retrieval.tool_search import ToolSearch
    from retinue.tools.skills import Skills
    from retinue.tools.toolset import Toolset
    from retinue.tools.workspace import Workspace, diff, edit_file, list_files, read_file, search, shell, write_file
else:
    __getattr__, __dir__ = lazy_exports(
        globals(),
        {
            "retinue.tools.frontend": "FrontendTools",
            "retinue.tools.mcp": "MCPServer load_mcp_servers",
            "retinue.tools.retrieval.embedders.hosted": "Embedder",
            "retinue.tools.retrieval.knowledge": "Knowledge",
            "retinue.tools.retrieval.memory": "Memory",
            "retinue.tools.retrieval.tool_search": "ToolSearch",
            "retinue.tools.skills": "Skills",
            "retinue.tools.openapi": "OpenAPI",
            "retinue.tools.provider_tools": "CodeExecution WebSearch",
            "retinue.tools.toolset": "Toolset",
            "retinue.tools.workspace": "Workspace diff edit_file list_files read_file search shell write_file",
        },
    )

__all__ = [
    "CodeExecution",
    "Embedder",
    "FrontendTools",
    "Knowledge",
    "MCPServer",
    "Memory",
    "OpenAPI",
    "Skills",
    "ToolSearch",
    "Toolset",
    "WebSearch",
    "Workspace",
    "diff",
    "edit_file",
    "list_files",
    "load_mcp_servers",
    "read_file",
    "search",
    "shell",
    "write_file",
]
