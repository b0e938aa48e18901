"""The embedded model: llama.cpp's server in a child process, with no API key to get."""

from retinue.models.local.model import Local

__all__ = ["Local"]
