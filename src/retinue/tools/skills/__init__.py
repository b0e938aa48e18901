"""Agent Skills and OpenHands micro-agents: instructions that an agent gets only when it needs them."""

from retinue.tools.skills.toolset import Skills

__all__ = ["Skills"]
