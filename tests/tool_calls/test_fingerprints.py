"""A step's key is made from the fingerprint of its arguments, and is stored."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tool_calls import fingerprinted

from retinue.core.fingerprint import fingerprint

# Made by the first release from fingerprinted.py. If one changes, that release's open runs cannot be resumed.
RELEASED = json.loads(Path(__file__).with_name("first_release_fingerprints.json").read_text())


def test_fingerprints_are_the_first_releases_and_do_not_depend_on_the_hash_seed():
    def printed(seed):
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        return json.loads(subprocess.check_output([sys.executable, fingerprinted.__file__], env=environment))

    one, other = printed("1"), printed("2")
    assert one["steady"] == other["steady"] == RELEASED
    assert one["seeded"] == other["seeded"] == fingerprinted.seeded()


def test_sets_with_other_items_have_other_fingerprints():
    for hold in fingerprinted.HOLDERS.values():
        assert fingerprint(hold({"a", "b"})) != fingerprint(hold({"a", "c"}))
