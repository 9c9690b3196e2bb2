"""The rule that tells a change in speed from scatter.

Each round gives a pair of figures, one from each build, taken one after the other. A row has
regressed if the median pair is more than 3% worse, and if the new build lost so many of the pairs
that chance is no explanation. That is the sign test, which a few wild rounds cannot sway.
"""

from collections.abc import Sequence
from enum import StrEnum
from math import comb
from statistics import median

LEAST_CHANGE = 1.03
# This bounds the chance that scatter alone makes any row of a run regress. The rows share it.
FALSE_ALARMS = 0.05


class Verdict(StrEnum):
    SAME = "same"
    UNSURE = "unsure"  # The change is large enough to matter, but it may be scatter.
    IMPROVED = "improved"
    REGRESSED = "REGRESSED"
    FAILED = "FAILED"


def chance(heads: int, tosses: int) -> float:
    """The probability of at least so many heads from a fair coin."""
    return sum(comb(tosses, count) for count in range(heads, tosses + 1)) / (1 << tosses)


def fewest_rounds(rows: int) -> int:
    """With fewer than these, even the loss of every pair could be chance."""
    rounds = 1
    while chance(rounds, rounds) > FALSE_ALARMS / rows:
        rounds += 1
    return rounds


def judge(
    new: Sequence[float],
    old: Sequence[float],
    lower_is_better: bool,
    rows: int = 1,
    exact: bool = False,
) -> Verdict:
    """`rows` is how many the run judges. An exact figure has no scatter, so its size decides."""
    slowdowns = [a / b if lower_is_better else b / a for a, b in zip(new, old, strict=True)]
    typical = median(slowdowns)
    if 1 / LEAST_CHANGE <= typical <= LEAST_CHANGE:
        return Verdict.SAME
    lost, won = sum(each > 1 for each in slowdowns), sum(each < 1 for each in slowdowns)
    verdict, agreeing = (Verdict.REGRESSED, lost) if typical > 1 else (Verdict.IMPROVED, won)
    certain = exact or chance(agreeing, lost + won) <= FALSE_ALARMS / rows
    return verdict if certain else Verdict.UNSURE
