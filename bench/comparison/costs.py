"""Costs that should depend neither on a program's size nor on its neighbours."""

from .cases import Case, Measure, measure
from .programs import Fabric

COUNTS = (1_000, 10_000)  # of regions, or of waiting senders
FEW_REGIONS = 10
UNAFFECTED = 1.5  # A ratio up to this is within the noise of a virtual machine.


def neighbours_and_growth(fabric: Fabric) -> list[Case]:
    def cost(what: str, count: int) -> Measure:
        return measure(fabric.probe, what, str(count), program="host_cost")

    rows: list[tuple[str, Measure, str, Measure]] = []
    for count in COUNTS:
        busy, alone = cost("destroy-qp-beside-neighbour", count), cost("destroy-qp-alone", count)
        rows.append((f"destroy QP, busy neighbour, {count:,} regions", busy, "alone", alone))
    for order in ("thread-first", "regions-first"):
        fewer, more = (cost(f"deregister-{order}", count) for count in COUNTS)
        name = f"deregister, {order.replace('-', ' ')}, {COUNTS[1]:,} regions"
        rows.append((name, more, f"{COUNTS[0]:,} regions", fewer))
    for when in ("with", "after"):
        for count in COUNTS:
            ours, before = cost(f"fork-{when}", count), cost("fork-before", count)
            rows.append((f"fork {when} {count:,} regions", ours, "before them", before))
    for page in ("unrelated", "registered"):
        for count in COUNTS:
            ours, few = cost(f"munmap-{page}", count), cost(f"munmap-{page}", FEW_REGIONS)
            name = f"munmap, {page} page, {count:,} regions"
            rows.append((name, ours, f"{FEW_REGIONS} regions", few))
    for count in COUNTS:
        ours, one = cost("empty-poll", count), cost("empty-poll", 1)
        rows.append((f"empty poll, {count:,} waiting senders", ours, "one sender", one))
    return [
        Case(f"cost: {name}", ours, peer_name, peer, True, UNAFFECTED)
        for name, ours, peer_name, peer in rows
    ]
