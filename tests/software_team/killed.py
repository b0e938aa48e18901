"""Runs the delegator and dies just before or just after its second edit reaches the file, or resumes it."""

import os
import signal
import sys
from pathlib import Path

from software_team.support import READ, passes, players

from retinue import Runner, software
from retinue.testing import call

root, moment = Path(sys.argv[1]), sys.argv[2]
replace = os.replace


def replace_and_die(source, target, **folders):
    fatal = target == "notes.txt" and (root / target).read_text() == "one two\n"
    if not fatal or moment == "after":
        replace(source, target, **folders)
    if fatal:
        os.kill(os.getpid(), signal.SIGKILL)


def results(request):
    return "\n".join(message.text for message in request.messages if message.role == "tool")


# Each edit leaves its `old` in place, so it would succeed a second time.
pairs = ("one", "two"), ("two", "three"), ("three", "four")
edits = [call("edit_file", path="notes.txt", old=old, new=f"{old} {new}") for old, new in pairs]
model = players(study=["Notes."], coder=[READ, edits, results], verifier=passes("true"))
with Runner(software.delegator, model=model, db=root / ".retinue/runs.db", dependencies={"workspace": root}) as runner:
    if moment == "resume":
        print(runner.resume("job").output)
    else:
        os.replace = replace_and_die
        runner.run("Count to four", run_id="job")
