"""An assistant that answers from a folder of documents, and remembers its user in a second session.

    python examples/handbook/assistant.py

It uses RETINUE_MODEL, or else the embedded model. With the extra `embeddings`, set EMBEDDER=local to match meaning as
well as words.
"""

import os
import tempfile
from pathlib import Path

from retinue import Agent, Limits, Runner
from retinue.tools import Knowledge, Memory

MODEL = os.environ.get("RETINUE_MODEL") or "local"
EMBEDDER = os.environ.get("EMBEDDER") or None

assistant = Agent(
    name="assistant",
    model=MODEL,
    instructions="Answer questions about the staff handbook in one or two sentences, and name the source.",
    tools=[
        Knowledge(Path(__file__).with_name("documents"), embedder=EMBEDDER, limit=3),
        Memory(embedder=EMBEDDER, auto_recall=True, extract_with=MODEL),
    ],
    tool_choice="search_knowledge",  # a small model would otherwise guess
    limits=Limits(model_calls=12),
)

QUESTIONS = {
    "monday": "I work in the Oslo office. How much may a hotel cost?",
    "friday": "How many days of holiday do I get in my office?",
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Runner(assistant, db=Path(folder, "runs.db")) as runner:
        for session, question in QUESTIONS.items():
            print(f"[{session}] {question}")
            print(runner.run(question, user_id="ada", session_id=session).output)
            print("Remembered:", *(memory.text for memory in runner.memories(user_id="ada")), end="\n\n")
