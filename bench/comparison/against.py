"""Each row's own measure on two builds, with no peer."""

import sys
from dataclasses import dataclass
from statistics import median

from .cases import Case
from .regression import Verdict, fewest_rounds, judge
from .rounds import Samples, alternate


@dataclass(frozen=True)
class Change:
    case: Case
    new: Samples
    old: Samples
    rows: int  # in the whole run

    @property
    def error(self) -> str | None:
        if self.new.error:
            return f"on the new build, {self.new.error}"
        return f"on the old build, {self.old.error}" if self.old.error else None

    @property
    def verdict(self) -> Verdict:
        if self.error:
            return Verdict.FAILED
        case = self.case
        return judge(self.new.values, self.old.values, case.latency, self.rows, case.exact)

    def ratio(self) -> float:
        """New over old, in the median pair."""
        return median(a / b for a, b in zip(self.new.values, self.old.values, strict=True))

    def pairs_lost(self) -> int:
        pairs = zip(self.new.values, self.old.values, strict=True)
        return sum(a > b if self.case.latency else a < b for a, b in pairs)

    def line(self) -> str:
        if self.error:
            return f"{self.case.name:50} FAILED {self.error.splitlines()[0]}"
        new, old = (self.case.figure(median(side.values)) for side in (self.new, self.old))
        lost = f"{self.pairs_lost()} of {len(self.new.values)}"
        return (
            f"{self.case.name:50} {new:>12} {old:>12} {self.ratio():8.3f} {lost:>9}  {self.verdict}"
        )

    def as_json(self) -> dict[str, object]:
        return {
            "name": self.case.name,
            "unit": self.case.unit_name(),
            "lower_is_better": self.case.latency,
            "new": None if self.error else median(self.new.values),
            "old": None if self.error else median(self.old.values),
            "ratio": None if self.error else self.ratio(),
            "verdict": self.verdict.lower(),
            "error": self.error,
            "new_rounds": self.new.values,
            "old_rounds": self.old.values,
        }


def compare(new: list[Case], old: list[Case], rounds: int) -> list[Change]:
    """The lists have the same rows in the same order. It prints a line for each."""
    needed = fewest_rounds(len(new))
    for case in new:
        if not case.exact and min(rounds, case.most_rounds or rounds) < needed:
            print(f"{case.name}: it takes {needed} rounds to show a regression", file=sys.stderr)
    pairs = list(zip(new, old, strict=True))
    samples = alternate(((case, case.ours) for pair in pairs for case in pair), rounds)
    changes = [Change(a, samples[a.ours], samples[b.ours], len(pairs)) for a, b in pairs]
    print(f"{'':50} {'new':>12} {'old':>12} {'new/old':>8} {'worse in':>9}")
    for change in changes:
        print(change.line(), flush=True)
    return changes
