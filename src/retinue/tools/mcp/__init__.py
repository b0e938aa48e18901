"""Tools from MCP servers. The SDK is imported when the first connection is made."""

from retinue.tools.mcp.server import MCPServer, load_mcp_servers

__all__ = ["MCPServer", "load_mcp_servers"]
