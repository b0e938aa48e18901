"""What every driver is given."""

import os

BASE_URL = os.environ["OPENAI_BASE_URL"]
KEY = os.environ["OPENAI_API_KEY"]
MODEL = "gpt-4o-mini-2024-07-18"
QUESTION = "Please do the task."
MAX_ROUNDS = 1000  # for frameworks whose default cap is under 200
