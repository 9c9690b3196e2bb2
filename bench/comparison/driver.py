"""The driver alone: ours on VFIO against rdma-core's mlx5 provider, each in a guest."""

import re
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path

from .cases import Case
from .programs import FAILURES, SYSTEM, output_of

MOST_INSTRUCTIONS = 0.65  # of rdma-core's
MOST_ATOMICS = {"threaded": 2, "thread domain": 0}  # for each call
# The counted sequence is four calls, of which the first and the last have atomics.
CALLS_WITH_ATOMICS = {"ibv_wr_start to complete": 2}
# These are bench/driver_cost's names. Rows are chosen by name before any guest has run.
CALLS = [
    "post_send",
    "post_send, 8 B inline",
    "post_send, chain of 16",
    "ibv_wr_start to complete",
    "post_recv",
    "poll_cq, empty",
    "poll_cq, a send",
    "poll_cq, 16 sends",
    "poll_cq, a receive of 8 B",
    "poll_cq, a receive",
]
# Linux gives no thread domain on the model, so both of our modes face rdma-core's default.
PEER_MODE = "threaded"
GUEST_DEADLINE = 600


@dataclass(frozen=True)
class Cost:
    instructions: int
    atomics: int
    mmio_writes: int


class Guest:
    """It boots once, when a row first needs it, and gives every row its counts or its failure."""

    def __init__(self, build: Path, programs: Path, driver: str) -> None:
        counter = str(programs / "driver_cost")
        self.command = [str(build / "uhca"), "vm", "--driver", driver, "--", counter]

    @cached_property
    def printed(self) -> str | Exception:
        try:
            return output_of(self.command, SYSTEM, GUEST_DEADLINE)
        except FAILURES as error:
            return error

    def cost(self, mode: str, call: str) -> Cost:
        if isinstance(self.printed, Exception):
            raise self.printed
        row = rf"^{mode} +{re.escape(call)} +(\d+) +(\d+) +(\d+)\s*$"
        if not (counts := re.search(row, self.printed, re.MULTILINE)):
            raise RuntimeError(f"driver_cost printed no row for {call}, {mode}")
        return Cost(*map(int, counts.groups()))

    def instructions(self, mode: str, call: str) -> float:
        return self.cost(mode, call).instructions


class Drivers:
    def __init__(self, build: Path, programs: Path) -> None:
        self.ours = Guest(build, programs, "vfio")
        self.theirs = Guest(build, programs, "linux")
        self.rows = {
            f"driver: {call}, {mode}": (mode, call) for mode in MOST_ATOMICS for call in CALLS
        }

    def cases(self) -> list[Case]:
        return [
            Case(
                name,
                partial(self.ours.instructions, mode, call),
                "rdma-core",
                partial(self.theirs.instructions, PEER_MODE, call),
                True,
                MOST_INSTRUCTIONS,
                "instr.",
                most_rounds=1,
                exact=True,
            )
            for name, (mode, call) in self.rows.items()
        ]

    def details(self, measured: list[str]) -> list[dict[str, object]]:
        """Prints the atomics and MMIO writes of those measured rows that are the driver's."""
        details: list[dict[str, object]] = []
        for mode, call in (self.rows[name] for name in measured if name in self.rows):
            if not details:
                print(f"{'atomics and MMIO writes':50} {'uhca':>12}   {'rdma-core':>12}")
            ours, peer = self.ours.cost(mode, call), self.theirs.cost(PEER_MODE, call)
            most_atomics = MOST_ATOMICS[mode] * CALLS_WITH_ATOMICS.get(call, 1)
            met = ours.atomics <= most_atomics and ours.mmio_writes <= peer.mmio_writes
            counts = "   ".join(f"{cost.atomics:9} {cost.mmio_writes:2}" for cost in (ours, peer))
            print(f"{f'{call}, {mode}':50} {counts}  {'met' if met else 'MISSED'}")
            ratio = ours.instructions / peer.instructions
            details.append(
                {
                    "call": call,
                    "mode": mode,
                    "ours": asdict(ours),
                    "peer": asdict(peer),
                    "ratio": ratio,
                }
            )
        return details
