"""An HTTP API's operations as tools, from its OpenAPI document."""

from retinue.tools.openapi.toolset import OpenAPI

__all__ = ["OpenAPI"]
