"""For testing your own teams, with no network."""

from retinue.testing.scripted import ScriptedModel, call

__all__ = ["ScriptedModel", "call"]
