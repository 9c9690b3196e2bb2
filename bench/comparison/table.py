"""Every row for one build, with the fabrics that they run on. Nothing starts until a row runs."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import cable, cases, costs, floor, hosts, subnet
from .cases import Case
from .driver import Drivers
from .programs import Fabric, ordinary_fabric, standing_fabric


@dataclass(frozen=True)
class Table:
    rows: list[Case]
    fabric: Fabric  # two hosts on one switch
    drivers: Drivers

    def chosen(self, texts: Sequence[str]) -> list[Case]:
        """The rows that have any of the texts in their names, or all if there are no texts."""
        for text in texts:
            if not any(text in row.name for row in self.rows):
                raise RuntimeError(f"no row has {text!r} in its name; --list shows the names")
        return [row for row in self.rows if not texts or any(text in row.name for text in texts)]


@contextlib.contextmanager
def table_for(build: Path, programs: Path, floors: bool = True) -> Iterator[Table]:
    """`programs` is the folder of the benchmarks, which may be another build's."""
    with contextlib.ExitStack() as stack:

        def standing(*options: str, last_host: str = "host1") -> Fabric:
            lazy = standing_fabric(build, *options, hosts=("host0", last_host), lazy=True)
            return stack.enter_context(lazy)

        fabric = standing("--sm", "opensm")
        fabric.programs = programs
        delayed = standing("--sm", "static")
        delayed.preparations.append(("link", "fault", "host1:1", "--delay", "1ns"))
        strict = standing("--sm", "static", "--strict")
        far = standing("--sm", "static", "--topology", "fat-tree:4,3", last_host="host15")
        roce = standing("--link-layer", "ethernet")
        ordinary = stack.enter_context(ordinary_fabric(build, "--sm", "opensm"))
        namespaces = stack.enter_context(ordinary_fabric(build, "--sm", "opensm", "--netns"))
        drivers = Drivers(build, programs)

        rows = [
            *cases.against_ucx(fabric),
            *(floor.against_ucx(fabric) if floors else []),
            *cases.other_services(fabric),
            *cases.loopback(fabric),
            *cases.ucx_over_verbs(ordinary),
            *cases.ucx_over_direct_verbs(fabric, delayed),
            *cases.harder_cases(fabric, delayed, strict),
            *cases.growth(fabric, far),
            *costs.neighbours_and_growth(fabric),
            *hosts.namespaces(namespaces),
            *cases.ethernet(roce, fabric),
            *cable.against_tcp(build),
            *subnet.against_ibsim(build),
            *drivers.cases(),
        ]
        yield Table(rows, fabric, drivers)
