"""A model that plays each member of the software team from a script, and keeps no state between calls."""

import json

from retinue.testing import ScriptedModel, call

HELLO = "Write a shell script hello.sh that prints hello"
TYPOS = "Fix the typos in notes.txt"
WRONG, RIGHT = "Teh cat\r\nsat on teh matt.\r\n", "The cat\r\nsat on the mat.\r\n"

WRITE = [call("write_file", path="hello.sh", content="#!/bin/sh\necho hello\n"), call("shell", command="./hello.sh")]
READ = call("read_file", path="notes.txt")
FIXES = [
    call("edit_file", path="notes.txt", old="Teh", new="The"),
    call("edit_file", path="notes.txt", old="teh matt", new="the mat"),
]

_ROLES = {
    "manager": "You manage",
    "study": "You study",
    "coder": "You do the task",
    "typo_fixer": "You fix typos",
    "verifier": "You judge",
    "database": "You are responsible for the database",
    "postgres_migration": "You write PostgreSQL",
}


def role(request):
    return next(name for name, opening in _ROLES.items() if request.instructions.startswith(opening))


def players(**scripts):
    """A script is a member's replies in one run, or a function of its task that gives them."""

    def respond(request):
        script = scripts[role(request)]
        replies = script(request.messages[0].text) if callable(script) else script
        reply = replies[sum(message.role == "assistant" for message in request.messages)]
        return reply(request) if callable(reply) else reply

    return ScriptedModel(respond=respond)


def passes(command):
    """A verifier that goes by a real command's exit code."""

    def verdict(request):
        result = request.messages[-1].text
        return json.dumps({"reason": result, "approved": result.endswith("[exit code 0]")})

    return [call("shell", command=command), verdict]


def tasks(model, name):
    return [sent.messages[0].text for sent in model.requests if role(sent) == name and len(sent.messages) == 1]
