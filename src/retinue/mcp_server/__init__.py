"""Serves a member as an MCP tool, for `retinue mcp`. Nothing here is public."""

__all__: list[str] = []
