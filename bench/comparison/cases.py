"""What is compared with what, and the target for each ratio."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, partial

from .programs import Fabric

Measure = Callable[[], float]
KIB64 = 65536
POSTING_APIS: dict[str, list[str]] = {"ibv_wr_*": [], "ibv_post_send": ["--use_old_post_send"]}


@dataclass(frozen=True)
class Case:
    name: str
    ours: Measure
    peer_name: str
    peer: Measure | None
    latency: bool  # lower is better
    target: float | None
    unit: str = ""  # if it is neither microseconds nor messages a second
    most_rounds: int | None = None  # for a row that is too slow to have them all
    exact: bool = False  # The figure is a count that never varies.

    def figure(self, value: float) -> str:
        if self.unit:
            return f"{value:.4g} {self.unit}"
        return f"{value:.3f} us" if self.latency else f"{value / 1e6:.4g} M/s"

    def unit_name(self) -> str:
        return self.unit or ("microseconds" if self.latency else "messages a second")

    def aim(self) -> str:
        return "" if self.target is None else f"{'<=' if self.latency else '>='} {self.target}"


@cache
def measure(run: Callable[..., float], *arguments: Hashable, **options: str) -> Measure:
    """The same object for the same command, so that the rows which have it share its rounds."""
    return partial(run, *arguments, **options)


def against_ucx(fabric: Fabric) -> list[Case]:
    cases = []
    for program, size, test, target in [
        ("ib_write_lat", 8, "ucp_put_lat", 1.4),
        ("ib_send_lat", 8, "tag_lat", 0.9),
        ("ib_write_bw", 8, "ucp_put_bw", 0.6),
        ("ib_send_bw", 8, "tag_bw", 1.3),
        ("ib_write_bw", KIB64, "ucp_put_bw", 0.9),
        ("ib_read_bw", KIB64, "ucp_put_bw", 0.9),
        ("ib_send_bw", KIB64, "tag_bw", 3.0),
    ]:
        peer = measure(fabric.ucx, test, size)
        for api, options in POSTING_APIS.items():
            ours = measure(fabric.perftest, program, size, *options)
            name = f"{program} {size} B, {api}"
            cases.append(Case(name, ours, f"{test} {size} B", peer, "_lat" in test, target))
    return cases


def ucx_over_verbs(ordinary: Fabric) -> list[Case]:
    """UCX has threads before it registers memory, as most real programs have."""
    cases = []
    for test, size, label, target in [
        ("tag_lat", 8, "8 B", 1.8),
        ("tag_lat", 1024, "1 KiB", 1.2),
        ("tag_bw", 1024, "1 KiB", 0.6),
        ("tag_bw", 1 << 20, "1 MiB", 0.9),
    ]:
        ours = measure(ordinary.ucx, test, size, "rc_verbs,ud_verbs")
        peer = measure(ordinary.ucx, test, size)
        name = f"{test} {label}"
        cases.append(Case(f"UCX rc_verbs {name}", ours, name, peer, "_lat" in test, target))
    return cases


def ucx_over_direct_verbs(fabric: Fabric, delayed: Fabric) -> list[Case]:
    """The daemon serves both a doorbell that is a plain store and a path that has a delay."""
    verbs = "rc_verbs,ud_verbs"
    ours = measure(fabric.ucx, "tag_lat", 8, "rc_mlx5,ud_mlx5", count="2000")
    packets = measure(delayed.ucx, "tag_lat", 8, verbs, count="2000")
    whole = measure(fabric.ucx, "tag_lat", 8, verbs)
    name = "UCX rc_mlx5 tag_lat 8 B"
    return [
        Case(name, ours, "rc_verbs, as packets", packets, True, 4.0),
        Case(f"{name}, beside rc_verbs", ours, "rc_verbs", whole, True, None),
    ]


def ethernet(roce: Fabric, infiniband: Fabric) -> list[Case]:
    """Both fabrics have their default MTUs. A datagram on Ethernet always brings its receiver a
    GRH, so those on InfiniBand have one too."""
    pairs: dict[str, tuple[Measure, Measure]] = {}
    for program, size, options in [
        ("ib_write_lat", 8, ()),
        ("ib_send_lat", 8, ()),
        ("ib_read_lat", 8, ()),
        ("ib_send_lat", 8, ("-c", "UD")),
        ("ib_write_bw", 8, ()),
        ("ib_send_bw", 8, ()),
        ("ib_write_bw", KIB64, ()),
        ("ib_read_bw", KIB64, ()),
        ("ib_send_bw", KIB64, ()),
    ]:
        with_grh = ("-x", "0") if "UD" in options else ()
        pairs[" ".join([program, *options, f"{size} B"])] = (
            measure(roce.perftest, program, size, *options, "-x", "3"),
            measure(infiniband.perftest, program, size, *options, *with_grh),
        )
    pairs["ib_send_bw -c UD 8 B"] = (
        measure(roce.received, 8, "-c", "UD", "-x", "3"),
        measure(infiniband.received, 8, "-c", "UD", "-x", "0"),
    )
    for test, size in [("tag_lat", 8), ("tag_bw", 1 << 20)]:
        pairs[f"UCX rc_verbs {test} {size} B"] = (
            measure(roce.ucx, test, size, "rc_verbs,ud_verbs"),
            measure(infiniband.ucx, test, size, "rc_verbs,ud_verbs"),
        )
    cases = []
    for name, (ours, peer) in pairs.items():
        latency = "_lat" in name
        target = 1.1 if latency else 0.9
        cases.append(Case(f"Ethernet {name}", ours, "InfiniBand", peer, latency, target))
    return cases


def harder_cases(fabric: Fabric, delayed: Fabric, strict: Fabric) -> list[Case]:
    cases = []
    for size, target in [(8, 2.0), (1024, None)]:
        name, send = f"ib_send_lat {size} B", measure(fabric.perftest, "ib_send_lat", size)
        malloc = measure(fabric.probe, "malloc-send", str(size))
        cases.append(Case(f"threaded malloc send {size} B", malloc, name, send, True, target))
    for program, size, count in [("ib_write_lat", 8, "200"), ("ib_write_bw", KIB64, "2000")]:
        packets = measure(delayed.perftest, program, size, count=count)
        whole = measure(fabric.perftest, program, size)
        name = f"{program} {size} B"
        cases.append(Case(f"{name}, as packets", packets, name, whole, "_lat" in program, None))
    send = measure(fabric.perftest, "ib_send_bw", 4096)
    checked = measure(strict.perftest, "ib_send_bw", 4096, count="200000")
    cases.append(Case("ib_send_bw 4096 B, --strict", checked, "without", send, False, 1 / 20))
    return cases


def growth(fabric: Fabric, five_switches: Fabric) -> list[Case]:
    one_qp = measure(fabric.perftest, "ib_write_bw", 8)
    many_qps = measure(fabric.perftest, "ib_write_bw", 8, "-q", "1000", count="3000")
    far = measure(five_switches.perftest, "ib_write_bw", 8)
    threads = [measure(fabric.probe, "threads", count) for count in ("1", "2")]
    return [
        Case("ib_write_bw 8 B, 1,000 QPs", many_qps, "one QP", one_qp, False, 0.5),
        Case("ib_write_bw 8 B, five switches", far, "one switch", one_qp, False, 0.95),
        Case("8 B writes, two threads", threads[1], "one thread", threads[0], False, 1.8),
    ]


def other_services(fabric: Fabric) -> list[Case]:
    """Each peer is measured in the same way as the row that it is set against."""
    received = measure(fabric.received, 8)
    datagrams = measure(fabric.received, 8, "-c", "UD")
    multicast = measure(fabric.received, 8, "-c", "UD", "-g")
    sent = measure(fabric.perftest, "ib_send_bw", 8)
    atomics = measure(fabric.perftest, "ib_atomic_bw", 8)
    events = measure(fabric.perftest, "ib_send_lat", 8, "-e", count="10000")
    blocked, polled = (measure(fabric.probe, "events", how) for how in ("read", "poll"))
    pipe = measure(fabric.probe, "pipe")
    return [
        Case("UD SEND 8 B, received", datagrams, "RC SEND, received", received, False, 0.7),
        Case("multicast 8 B, received", multicast, "RC SEND, received", received, False, 0.3),
        Case("atomics: ib_atomic_bw", atomics, "RC SEND", sent, False, 0.7),
        Case("events: ib_send_lat -e 8 B", events, "a pipe's ping-pong", pipe, True, 1.5),
        Case("events: asleep in ibv_get_cq_event", blocked, "a pipe's ping-pong", pipe, True, 1.5),
        Case("events: asleep in poll", polled, "a pipe's ping-pong", pipe, True, None),
    ]


def loopback(fabric: Fabric) -> list[Case]:
    """One thread does both ends' work, so these scatter far less than perftest does."""
    return [
        Case(
            f"loopback: {name}", measure(fabric.probe, "loopback", kind), "", None, True, None, "ns"
        )
        for name, kind in [
            ("RC WRITE 8 B", "write"),
            ("inline WRITE 200 B", "inline-write"),
            ("RC SEND 8 B", "send"),
            ("SEND to an SRQ 8 B", "srq-send"),
            ("UD SEND 8 B", "ud-send"),
            ("fetch-and-add", "fetch-add"),
        ]
    ]
