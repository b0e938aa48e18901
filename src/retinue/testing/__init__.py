"""For testing your own teams, with no network."""

from retinue.testing.crashing import crash_test
from retinue.testing.replaying import replay
from retinue.testing.scripted import ScriptedModel, call

__all__ = ["ScriptedModel", "call", "crash_test", "replay"]
