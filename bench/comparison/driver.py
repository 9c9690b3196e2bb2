"""The driver alone: ours on VFIO against rdma-core's mlx5 provider, each in a guest."""

import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from .programs import output_of

MOST_INSTRUCTIONS = 0.8  # of rdma-core's
MOST_ATOMICS = {"threaded": 2, "thread domain": 0}  # for each call
# The counted sequence is four calls, of which the first and the last have atomics.
CALLS_WITH_ATOMICS = {"ibv_wr_start to complete": 2}
GUEST_DEADLINE = 600


@dataclass(frozen=True)
class Cost:
    instructions: int
    atomics: int
    mmio_writes: int


def costs(build: Path, driver: str) -> dict[tuple[str, str], Cost]:
    """By the kind of process, and the call."""
    counter = str(build / "bench" / "driver_cost")
    command = [str(build / "uhca"), "vm", "--driver", driver, "--", counter]
    text = output_of(command, dict(os.environ), GUEST_DEADLINE)
    rows = re.findall(r"^(.{14}) (.{26}) +(\d+) +(\d+) +(\d+)\s*$", text, re.MULTILINE)
    return {(mode.strip(), call.strip()): Cost(*map(int, counts)) for mode, call, *counts in rows}


def compare(build: Path) -> list[dict[str, object]]:
    """Linux gives no thread domain on the model, so both modes face rdma-core's default."""
    theirs = costs(build, "linux")
    rows: list[dict[str, object]] = []
    print(f"{'instructions, atomics and MMIO writes':43} {'uhca':>10}   {'rdma-core':>10}")
    for (mode, call), ours in costs(build, "vfio").items():
        if mode not in MOST_ATOMICS:
            continue
        peer = theirs["threaded", call]
        ratio = ours.instructions / peer.instructions
        met = (
            ratio <= MOST_INSTRUCTIONS
            and ours.atomics <= MOST_ATOMICS[mode] * CALLS_WITH_ATOMICS.get(call, 1)
            and ours.mmio_writes <= peer.mmio_writes
        )
        ours_text, peer_text = (
            f"{cost.instructions:4} {cost.atomics:2} {cost.mmio_writes:2}" for cost in (ours, peer)
        )
        print(
            f"{f'{call}, {mode}':43} {ours_text}   {peer_text}  {ratio:7.2f}"
            f"  <= {MOST_INSTRUCTIONS} {'met' if met else 'MISSED'}"
        )
        rows.append(
            {"call": call, "mode": mode, "ours": asdict(ours), "peer": asdict(peer), "ratio": ratio}
        )
    return rows
