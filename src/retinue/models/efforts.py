"""The `reasoning` option, moved to the nearest value that a model accepts."""

import re
from collections.abc import Sequence

EFFORTS = "none", "minimal", "low", "medium", "high", "xhigh", "max"
# What an effort means to a model that takes a number of tokens.
BUDGETS = {"none": 0, "minimal": 1024, "low": 2048, "medium": 8192, "high": 16_000, "xhigh": 24_000, "max": 24_000}

# The efforts of models that are known to refuse the others. The first pattern that fits the name counts.
_KNOWN = (
    (r"gemini-3-pro", "low high"),
    (r"gemini-(?![12]\.).*\bpro\b", "low medium high"),
    (r"claude-[a-z]+-4[-.]6", "none low medium high max"),
    (r"^gpt-5(-mini|-nano)?(-\d{4}-\d\d-\d\d)?$", "minimal low medium high"),
    (r"^o[134](-|$)", "low medium high"),
)
_BLAME = r"effort|thinking.(level|budget|type)|budget.*invalid|support thinking|thinking is not"
_LISTED = r"(?:supported (?:values|levels)|must be one of|should be|expected one of)(.*)"


def accepted_effort(model: str, effort: str) -> str:
    known = next((efforts for pattern, efforts in _KNOWN if re.search(pattern, model)), None)
    return _nearest(effort, known.split()) if known else effort


def effort_for(budget: int) -> str:
    return min(("low", "medium", "high", "max"), key=lambda effort: abs(BUDGETS[effort] - budget))


def efforts_after_refusal(effort: str, complaint: str) -> list[str | None]:
    """What to try in place of an effort that the provider complained of, best first. None leaves the option out."""
    complaint = complaint[:2000].lower()
    if not re.search(_BLAME, complaint):
        return []
    listed = re.search(_LISTED, complaint, re.DOTALL)
    if offered := [word for word in re.findall(r"[a-z]+", listed[1] if listed else "") if word in EFFORTS]:
        return [] if effort in offered else [_nearest(effort, offered)]
    # A model that must think is asked to think little, and one that cannot is not told anything.
    return ["low", None] if effort in ("none", "minimal") else []


def _nearest(effort: str, offered: Sequence[str]) -> str:
    """A tie goes towards "medium", so that thinking is neither turned off nor made dearest by accident."""
    wanted, middle = EFFORTS.index(effort), EFFORTS.index("medium")
    return min(offered, key=lambda other: (abs(EFFORTS.index(other) - wanted), abs(EFFORTS.index(other) - middle)))
