"""Extends comparison.py to what the two drivers do on an Ethernet port."""

import re
from collections.abc import Iterator

import comparison
from comparison import Commands, Traces, first_of_each, numbered, select

# These are subjects of tour.cpp.
SUBJECTS = ("RC", "UC", "XRC", "raw")

PORT_SETTINGS = r"MODIFY_NIC_VPORT|SET_ROCE_ADDRESS|\w+_L2_TABLE_ENTRY|ACCESS_REG register_id=0x50"
STEERING = r"\w+_FLOW_(TABLE|GROUP)"
TIMELY = rf"(?!QUERY_(NIC_VPORT|ADAPTER|[SR]Q)){comparison.TIMELY}"

# These reasons come on top of those for InfiniBand.
EXPLAINED = {
    r"bring-up: QUERY_HCA_CAP (0x2|0xe): only Linux": "We use only these sets' current values.",
    r"bring-up: QUERY_HCA_CAP 0x1[0-3]: only Linux": "We use only the e-switch's table of MACs.",
    r"bring-up: CREATE_EQ 00000000001f[02]2be: only \w+": "Linux also asks for changes of other "
    "functions' virtual ports. We manage none.",
    r"(start|end): ACCESS_REG register_id=0x5006 tail=0001020080: only Linux": "Linux holds the "
    "link down while its interface is down. We leave it up, as firmware does with no driver.",
    r"start: .* nic_vport_context.promisc_mc=0x1: only we": "We ask for all multicast, so that the "
    "port needs no list of groups.",
    r"(start|end): .*(allowed_list_type=0x1.*|field_select.promisc=0x1): only Linux": "Linux lists "
    "its groups instead.",
    r"end: .* field_select.addresses_list=0x1: only Linux": "TEARDOWN_HCA empties the list.",
    r"\w+: (DE)?ALLOC_TRANSPORT_DOMAIN: only Linux": "Linux gives each context one at once, and we "
    "do with its first raw packet QP.",
    r".*: RST2INIT_QP.*: qpc.counter_set_id": "Linux's interface has taken the first two sets.",
    r"X?RC: INIT2RTR_QP.*: .*udp_sport": "With no flow label, it follows from the QPs' numbers.",
    r"RQ: (CREATE|MODIFY)_RQ.*: (ctx.counter_set_id|modify_bitmask)": "We name the counters in "
    "CREATE_RQ, as Linux's interface does. mlx5_ib names them when the RQ becomes ready.",
    r"RQ: order": "mlx5_ib makes an RQ ready in INIT, and we in RTR.",
    r"RQ: CREATE_RQ.*: ctx.wq.log_wq_sz": "Our receive rings have slack.",
    r"SQ: CREATE_SQ.*: ctx.user_index": "Each half of our QP has an index of its own.",
    r"(SQ|RQ): MODIFY_[SR]Q_to_0.*: only Linux": "mlx5_ib resets a queue in INIT, and before it "
    "destroys one. Linux's interface destroys a ready queue, as we do.",
    r"steering: CREATE_FLOW_GROUP: end_flow_index": "The size of a group is the driver's choice.",
    r"raw: .*promisc.*: only we": "A flow may be for any MAC, so the port takes every frame "
    "while there is one. Under Linux the user makes the interface promiscuous.",
}


def by_target_state(lines: list[str]) -> list[str]:
    """Gives each change of a queue's state a name that has the new state."""

    def rename(line: str) -> str:
        state = re.search(r"ctx\.state=0x(\d)", line)
        return re.sub(r"^(MODIFY_[SR]Q)", rf"\1_to_{state[1] if state else 0}", line)

    return [rename(line) for line in lines]


def phases(traces: Traces) -> dict[str, Commands]:
    start = traces["start"]
    end_of_core = next(i for i, line in enumerate(start) if line.startswith("ALLOC_PD"))
    # The drivers ask about device memory at different points, which the other comparison covers.
    memory = "QUERY_HCA_CAP op_mod=0x1[ef]"
    elsewhere = f"(?!{PORT_SETTINGS}|{STEERING}|{comparison.COUNTER_SETS}|{memory})"
    raw = by_target_state(select(traces["raw"], TIMELY))
    return {
        "bring-up": first_of_each(
            select(start[:end_of_core], elsewhere + TIMELY) + select(start, "CREATE_EQ")
        ),
        "QP1": first_of_each(select(start, r".* qpc.st=0x8 ")),
        **{subject: numbered(select(traces[subject], TIMELY)) for subject in ("RC", "UC", "XRC")},
        # The drivers make the two halves of a raw packet QP in different orders.
        "SQ": numbered(select(raw, r"\w+_(SQ|TIS)")),
        "RQ": numbered(select(raw, r"\w+_(RQ|TIR)")),
        "steering": numbered(select(raw, STEERING)),
    }


def compare_settings(phase: str, ours: list[str], theirs: list[str]) -> Iterator[tuple[str, str]]:
    """A port's settings come in any order. They name no object, so each must be equal in full."""
    our_own, their_own = (
        {line.partition(" ->")[0] for line in select(lines, PORT_SETTINGS)}
        for lines in (ours, theirs)
    )
    assert their_own, f"no settings were traced for {phase}"
    for setting in sorted(our_own ^ their_own):
        yield f"{phase}: {setting}: only {'we' if setting in our_own else 'Linux'}", ""


def unexplained(our_traces: Traces, their_traces: Traces) -> list[str]:
    ours, theirs = phases(our_traces), phases(their_traces)
    found: dict[str, str] = {}
    for phase in ours:
        found.update(comparison.compare(phase, ours[phase], theirs[phase]))
    for phase in ("start", "raw", "end"):
        found.update(compare_settings(phase, our_traces[phase], their_traces[phase]))
    return comparison.unexplained(found, EXPLAINED)
