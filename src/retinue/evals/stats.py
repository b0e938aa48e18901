"""The statistics. The unit is always the case: trials of one case are alike, so they are not independent evidence."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist, fmean

_MOST_STEPS = 200_000  # of counting exactly; past that, there are enough cases for the normal approximation


def interval(scores: Sequence[float], confidence: float = 0.95) -> tuple[float, float]:
    """Wilson's interval for the mean of the cases' scores.

    It is made for scores of 0 or 1. Scores in between vary less than those, so for them it errs on the wide side.
    """
    count, mean, z = len(scores), fmean(scores), NormalDist().inv_cdf((1 + confidence) / 2)
    middle = mean + z * z / (2 * count)
    spread = z * math.sqrt(max(mean * (1 - mean), 0) / count + z * z / (4 * count * count))
    low, high = ((middle + sign * spread) / (1 + z * z / count) for sign in (-1, 1))
    return max(0.0, min(low, mean)), min(1.0, max(high, mean))


def pass_all(passes: int, trials: int, k: int) -> float:
    """The chance that k of a case's trials, drawn at random, all pass."""
    return math.comb(passes, k) / math.comb(trials, k)


def paired_p_value(differences: Sequence[float]) -> float:
    """How often the total would be this far from 0 if each case were as likely to change either way.

    This is the two-sided sign-flip test, which on scores of 0 or 1 is McNemar's exact test.
    """
    scale = math.lcm(*range(1, 17)) * 1000  # whole numbers for any mean of up to 16 passes and failures
    changes = [change for difference in differences if (change := round(difference * scale))]
    observed, steps = abs(sum(changes)), 0
    ways = Counter({0: 1})
    for change in changes:
        if (steps := steps + len(ways)) > _MOST_STEPS:
            return math.erfc(observed / math.sqrt(2 * sum(change * change for change in changes)))
        ways, before = Counter(), ways
        for total, count in before.items():
            ways[total + change] += count
            ways[total - change] += count
    return sum(count for total, count in ways.items() if abs(total) >= observed) / sum(ways.values())
