"""Taking measures by turns, so that a change in the machine's speed meets them all alike."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field

from .cases import Case, Measure
from .programs import FAILURES


@dataclass
class Samples:
    """One measure's figure from each round."""

    wanted: int = 0
    values: list[float] = field(default_factory=list)
    error: str | None = None  # A measure that has failed is not tried again.

    def take(self, measure: Measure) -> None:
        try:
            value = measure()
            if not value > 0:
                raise ValueError(f"the figure was {value}")
            self.values.append(value)
        except FAILURES as error:
            self.error = str(error).strip() or repr(error)


def alternate(plan: Iterable[tuple[Case, Measure | None]], rounds: int) -> dict[Measure, Samples]:
    """A round takes each measure once. Every second round goes backwards, so that neither of two
    neighbours always has the advantage of its place."""
    samples: dict[Measure, Samples] = {}
    names: dict[Measure, str] = {}
    for case, measure in plan:
        if measure is not None:
            own = samples.setdefault(measure, Samples())
            own.wanted = max(own.wanted, min(rounds, case.most_rounds or rounds))
            names.setdefault(measure, case.name)

    last = max((each.wanted for each in samples.values()), default=0)
    print(f"{last} rounds of {'; '.join(dict.fromkeys(names.values()))}", file=sys.stderr)
    for number in range(1, last + 1):
        for measure, own in samples.items() if number % 2 else reversed(samples.items()):
            if own.error is None and number <= own.wanted:
                own.take(measure)
                if own.error:
                    print(f"{names[measure]}: {own.error}", file=sys.stderr)
    return samples
