"""Each row's median against its peer's, and whether that meets the target."""

from dataclasses import dataclass
from statistics import median

from .cases import Case, Measure
from .rounds import Samples, alternate


@dataclass(frozen=True)
class Row:
    case: Case
    our_samples: Samples
    peer_samples: Samples

    @property
    def error(self) -> str | None:
        return self.our_samples.error or self.peer_samples.error

    @property
    def ours(self) -> float | None:
        return median(self.our_samples.values) if self.our_samples.values else None

    @property
    def peer(self) -> float | None:
        return median(self.peer_samples.values) if self.peer_samples.values else None

    @property
    def ratio(self) -> float | None:
        return self.ours / self.peer if self.ours and self.peer and not self.error else None

    @property
    def met(self) -> bool | None:
        ratio, target = self.ratio, self.case.target
        if ratio is None or target is None:
            return None
        return ratio <= target if self.case.latency else ratio >= target

    def line(self) -> str:
        case = self.case
        if self.error or self.ours is None:
            return f"{case.name:50} FAILED: {str(self.error).splitlines()[0]}"
        text = f"{case.name:50} {case.figure(self.ours):>12}"
        if self.peer is not None:
            text += f"   {case.peer_name:20} {case.figure(self.peer):>12}  {self.ratio:7.2f}"
        if self.met is not None:
            text += f"  {case.aim()} {'met' if self.met else 'MISSED'}"
        return text

    def as_json(self) -> dict[str, object]:
        return {
            "name": self.case.name,
            "peer_name": self.case.peer_name,
            "unit": self.case.unit_name(),
            "lower_is_better": self.case.latency,
            "ours": self.ours,
            "peer": self.peer,
            "ratio": self.ratio,
            "target": self.case.target,
            "met": self.met,
            "error": self.error,
            "our_rounds": self.our_samples.values,
            "peer_rounds": self.peer_samples.values,
        }


def compare(cases: list[Case], rounds: int) -> list[Row]:
    """Measures the cases, and prints a line for each. The rows that have one peer take all their
    rounds together with it, so that a ratio's two sides meet the machine in the same state."""
    by_peer: dict[Measure | None, list[Case]] = {}
    for case in cases:
        by_peer.setdefault(case.peer, []).append(case)
    measured: dict[Case, Row] = {}
    for peer, group in by_peer.items():
        samples = alternate(((case, side) for case in group for side in (case.ours, peer)), rounds)
        for case in group:
            measured[case] = Row(case, samples[case.ours], samples[peer] if peer else Samples())
    rows = [measured[case] for case in cases]
    for row in rows:
        print(row.line(), flush=True)
    return rows
