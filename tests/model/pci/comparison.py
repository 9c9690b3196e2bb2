"""Compares the commands of our driver with those of Linux's, field by field.

The model accepts some mistakes that firmware would not, and Linux's commands are known to work.
"""

import re
from collections import Counter
from collections.abc import Iterator

Traces = dict[str, list[str]]  # One driver's commands, by what it was doing.
Commands = dict[str, dict[str, str]]  # The fields of each command, in the order of sending.

# These are subjects of tour.cpp.
SUBJECTS = ("RC", "UC", "UD", "SRQ", "XRC", "resize", "multicast", "events", "abandon")

# These hold object numbers and addresses, so only whether they are set can be compared.
NUMBERS = re.compile(
    r"(.*\.)?(pd|uar|uar_page|qpn|cqn|cqn_snd|cqn_rcv|c_eqn_or_apu_element|remote_qpn|mkey_index"
    r"|xrcd|srqn_rmpn_xrqn|rmpn|xrc_srqn|eq_number|dbr_addr|db_record_addr_l|start_addr|tail"
    r"|transport_domain|tisn|tis_num0|tirn|sqn|rqn|inline_rqn|table_id|table_miss_id|group_id)"
)
# What tells apart two commands of one opcode.
KINDS = ("op_mod", "register_id", "event_bitmask")

# Queries of the port, of counters or of a QP's state, and Linux's cached keys, come at any time.
TIMELY = (
    r"(?!MAD_IFC|QUERY_(HCA_VPORT|VPORT|SPECIAL|QP|Q_COUNTER)|ACCESS_REG op_mod=0x1|\w+_MKEY|#)"
)
# Linux allocates these after its first PD, and we before ours.
COUNTER_SETS = "ALLOC_Q_COUNTER"

# Each difference, as a pattern over "[card] phase: command: field", and why it is harmless.
EXPLAINED = {
    r"bring-up: SET_DRIVER_VERSION: driver_version": "Each driver gives its own name.",
    r"bring-up: CREATE_EQ 00000000000004: only Linux": "We poll for command completions.",
    r"bring-up: CREATE_EQ.*: eq_context_entry.intr": "Which vector serves which queue is free.",
    r"bring-up: CREATE_EQ.*: eq_context_entry.log_eq_size": "The depth is the driver's choice.",
    r".*: CREATE_(EQ|QP).*log_page_size": "Our rings are contiguous, so they take larger pages.",
    r"bring-up: QUERY_HCA_CAP (0x6|0x1e): only Linux": "We use only these sets' current values.",
    r"bring-up: (QUERY|SET)_HCA_CAP 0x[45]: only Linux": "These are for paging, and VFIO pins.",
    r"QP[01]: CREATE_QP: qpc.log_[sr]q_size": "The depth is the driver's choice.",
    r"QP1: CREATE_QP: qpc.no_sq": "mlx5_ib sends from a UD QP for each P_Key. We do so for all but "
    "the first, which QP1 itself serves, as it does for Linux on a card with no set_deth_sqpn.",
    r"QP[01]: .*: qpc.(rlky|fre)": "We use neither the reserved lkey nor fast registration.",
    r"QP[01]: CREATE_QP: qpc.user_index": "We find a CQE's queue by user index, as in user space.",
    r"(?!.*XRC).*: CREATE_QP.*: qpc.(xrcd|srqn_rmpn_xrqn)": "mlx5_ib names placeholders for what a "
    "QP lacks. The QPs of mlx5_core's software steering leave both at zero, as we do.",
    r"registration: CREATE_MKEY: .*(log_page_size|translations_octword.*)": "Each driver chooses "
    "its own page size, and the list's length follows.",
    r"registration: CREATE_MKEY: pg_access": "Our pages are pinned, so like mlx5_ib on a card with "
    "no on-demand paging, we give them no rights of their own.",
    r".*: CREATE_QP: qpc.log_rq_size": "Our receive rings have slack, so that a post does not "
    "store to the cache line that the device reads next.",
    r"(UC|SRQ|events): CREATE_QP.*: qpc.log_sq_size": "Each library sizes a ring by its own WQEs.",
    r".*: CREATE_(RMP|XRC_SRQ): .*(log_wq_sz|log_xrc_srq_size)": "rdma-core doubles an SRQ, to "
    "keep spare entries for its wait queue.",
    r"XRC: CREATE_XRC_SRQ: .*db_record_addr_h": "Linux's addresses are below 4 GiB.",
    r"XRC: \w+_(PD|XRCD|CQ|XRC_SRQ) #2: only we": "These are placeholders for the XRC QPs. We make "
    "them when a client first needs them, and Linux has one set for the device.",
    r"teardown: \w+_(XRCD|RMP|XRC_SRQ): only Linux": "These are that set.",
    r"XRC: RST2INIT_QP #2: qpc.rlky": "Linux allows the reserved lkey to each QP that the kernel "
    "makes. An XRC target sends nothing, so it uses no lkey.",
    r"VF bring-up: ALLOC_XRCD: only Linux": "Linux 6.12 begins that set before its first PD.",
    r"VF QP0: \w+: only Linux": "Linux makes QP0 and then refuses to send on it. We make none.",
    r"VF \w+: QUERY_ADAPTER: only Linux": "Linux 6.12 asks for the vendor each time. We keep it.",
    r"VF teardown: MODIFY_HCA_VPORT_CONTEXT: .*cap_mask1": "Linux sets the bits that its mask "
    "leaves out, and we clear them.",
    r"teardown: MANAGE_PAGES 0x2: input_num_entries": "We ask for no more pages than are lent.",
    r"registration: CREATE_MKEY: .*\.umr_en": "We re-register by UMR, as mlx5_ib does. rdma-core's "
    "VFIO driver cannot re-register.",
    r"registration: CREATE_MKEY: .*\.len": "The two programs register different buffers.",
}


def without_dct_drained(mask: str) -> str:
    """Linux takes that event, where we poll with QUERY_DCT. The trace drops a mask's last zeros."""
    events = int(mask[:16].ljust(16, "0"), 16) & ~(1 << 0x1C)
    return f"{events:016x}"[: len(mask)] + mask[16:]


def parse(line: str) -> tuple[str, dict[str, str]]:
    name, *words = line.partition(" ->")[0].split()
    fields = dict(word.split("=") for word in words)
    if mask := fields.get("event_bitmask"):
        fields["event_bitmask"] = without_dct_drained(mask)
    key = " ".join([name, *(fields[kind] for kind in KINDS if kind in fields)])
    return key, {
        field: "set" if NUMBERS.fullmatch(field) else value for field, value in fields.items()
    }


def select(lines: list[str], pattern: str) -> list[str]:
    return [line for line in lines if re.match(pattern, line)]


def last_only(lines: list[str], name: str) -> list[str]:
    earlier = [i for i, line in enumerate(lines) if line.startswith(name)][:-1]
    return [line for i, line in enumerate(lines) if i not in earlier]


def first_of_each(lines: list[str]) -> Commands:
    commands: Commands = {}
    for key, fields in map(parse, lines):
        commands.setdefault(key, fields)
    return commands


def numbered(lines: list[str]) -> Commands:
    commands: Commands = {}
    seen: Counter[str] = Counter()
    for key, fields in map(parse, lines):
        seen[key] += 1
        commands[key if seen[key] == 1 else f"{key} #{seen[key]}"] = fields
    return commands


def phases(traces: Traces) -> dict[str, Commands]:
    start = traces["start"]
    end_of_core = next(i for i, line in enumerate(start) if line.startswith("ALLOC_PD"))
    core = select(start[:end_of_core], f"(?!{COUNTER_SETS})")
    return {
        # Linux 6.12 makes a completion event queue only when a CQ needs it.
        "bring-up": first_of_each(select(core, TIMELY) + select(start, "CREATE_EQ")),
        "counters": numbered(select(start, COUNTER_SETS)),
        "QP0": first_of_each(select(start, r".* qpc.st=0x7 ")),
        "QP1": first_of_each(select(start, r".* qpc.st=0x8 ")),
        **{subject: numbered(select(traces[subject], TIMELY)) for subject in SUBJECTS},
        # Our QP1 has a UAR of its own, so only the last of these is the event queues'.
        "teardown": first_of_each(last_only(select(traces["end"], TIMELY), "DEALLOC_UAR")),
    }


def compare(phase: str, ours: Commands, theirs: Commands) -> Iterator[tuple[str, str]]:
    assert theirs, f"no commands were traced for {phase}"
    for key in sorted(ours.keys() ^ theirs.keys()):
        yield f"{phase}: {key}: only {'we' if key in ours else 'Linux'}", ""
    common = [key for key in ours if key in theirs]
    if common != [key for key in theirs if key in ours]:
        yield f"{phase}: order", f"{list(ours)} against {list(theirs)}"
    for key in common:
        for field in sorted(ours[key].keys() | theirs[key].keys()):
            our_value, their_value = ours[key].get(field, 0), theirs[key].get(field, 0)
            if our_value != their_value:
                yield f"{phase}: {key}: {field}", f"is {our_value}, and Linux has {their_value}"


def differences(card: str, our_traces: Traces, their_traces: Traces) -> dict[str, str]:
    """Maps the name of each difference to its details."""
    ours, theirs = phases(our_traces), phases(their_traces)
    # Linux fills its keys in by UMR, so here the model to follow is rdma-core's VFIO driver.
    ours["registration"] = numbered(select(our_traces["registration"], r"\w+_MKEY"))
    theirs["registration"] = numbered(select(our_traces["rdma-core"], r"\w+_MKEY"))
    return dict(
        found for phase in ours for found in compare(f"{card} {phase}", ours[phase], theirs[phase])
    )


def unexplained(found: dict[str, str], reasons: dict[str, str] = EXPLAINED) -> list[str]:
    """The differences that neither table explains, and the `reasons` that have no difference."""

    def explains(pattern: str, difference: str) -> bool:
        return bool(re.fullmatch(f"([PV]F )?({pattern})", difference))

    return [
        f"{difference} {detail}"
        for difference, detail in found.items()
        if not any(explains(pattern, difference) for pattern in EXPLAINED | reasons)
    ] + [
        f"no longer differs: {pattern}"
        for pattern in reasons
        if not any(explains(pattern, difference) for difference in found)
    ]
