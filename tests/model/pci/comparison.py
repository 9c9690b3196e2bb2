"""Compares the commands of our driver with those of Linux's, field by field.

The model accepts some mistakes that firmware would not, and Linux's commands are known to work.
"""

import re
from collections.abc import Iterator

Traces = dict[str, list[str]]  # One driver's commands, by what it was doing.

# These are subjects of tour.cpp.
SUBJECTS = ("RC", "UC", "UD", "SRQ", "XRC", "resize", "multicast", "events", "abandon")

# These hold object numbers and addresses, so only whether they are set can be compared.
NUMBERS = re.compile(
    r"(.*\.)?(pd|uar|uar_page|qpn|cqn|cqn_snd|cqn_rcv|c_eqn_or_apu_element|remote_qpn|mkey_index"
    r"|xrcd|srqn_rmpn_xrqn|dbr_addr|start_addr|tail)"
)
# What tells apart two commands of one opcode.
KINDS = ("op_mod", "register_id", "event_bitmask")

# Each difference, as a pattern over "phase: command: field", and why it is harmless.
EXPLAINED = {
    r"bring-up: SET_DRIVER_VERSION: driver_version": "Each driver gives its own name.",
    r"bring-up: CREATE_EQ 00000000000004: only Linux": "We poll for command completions.",
    r"bring-up: CREATE_EQ.*: eq_context_entry.intr": "Which vector serves which queue is free.",
    r"bring-up: CREATE_EQ.*: eq_context_entry.log_eq_size": "The depth is the driver's choice.",
    r".*: CREATE_(EQ|QP).*log_page_size": "Our rings are contiguous, so they take larger pages.",
    r"bring-up: QUERY_HCA_CAP (0x6|0x1e): only Linux": "We use only these sets' current values.",
    r"QP[01]: CREATE_QP: qpc.log_[sr]q_size": "The depth is the driver's choice.",
    r"QP1: CREATE_QP: qpc.no_sq": "mlx5_ib sends from a UD QP for each P_Key. We do so for all but "
    "the first, which QP1 itself serves, as it does for Linux on a card with no set_deth_sqpn.",
    r"QP[01]: .*: qpc.(rlky|fre)": "We use neither the reserved lkey nor fast registration.",
    r"QP[01]: CREATE_QP: qpc.user_index": "We find a CQE's queue by user index, as in user space.",
    r".*: CREATE_QP: qpc.(xrcd|srqn_rmpn_xrqn)": "mlx5_ib names placeholders for a QP that has its "
    "own receive queue. The QPs of mlx5_core's software steering leave both at zero, as we do.",
    r"registration: CREATE_MKEY: .*(log_page_size|translations_octword.*)": "Each driver chooses "
    "its own page size, and the list's length follows.",
    r"registration: CREATE_MKEY: pg_access": "Like mlx5_ib on a card with no on-demand paging, we "
    "give the pages no rights of their own.",
    r"connection: CREATE_QP: qpc.log_rq_size": "Our receive rings have slack, so that a post does "
    "not store to the cache line that the device reads next.",
    r"registration: CREATE_MKEY: .*\.umr_en": "We re-register by UMR, as mlx5_ib does. rdma-core's "
    "VFIO driver cannot re-register.",
    r"registration: CREATE_MKEY: .*\.len": "The two programs register different buffers.",
}


def parse(line: str) -> tuple[str, dict[str, str]]:
    name, *words = line.partition(" ->")[0].split()
    fields = dict(word.split("=") for word in words)
    key = " ".join([name, *(fields[kind] for kind in KINDS if kind in fields)])
    return key, {
        field: "set" if NUMBERS.fullmatch(field) else value for field, value in fields.items()
    }


def select(lines: list[str], pattern: str) -> list[str]:
    return [line for line in lines if re.match(pattern, line)]


def phases(traces: Traces, driver: str) -> dict[str, list[str]]:
    start = traces["bring-up", driver]
    end_of_core = next(i for i, line in enumerate(start) if line.startswith("ALLOC_PD"))
    # Queries of the port, and the keys that Linux makes in the background, come at any time.
    not_a_query = r"(?!MAD_IFC|QUERY_HCA_VPORT|QUERY_SPECIAL|ACCESS_REG op_mod=0x1|#)"
    return {
        "bring-up": select(start[:end_of_core], not_a_query),
        "QP0": select(start, r".* qpc.st=0x7 "),
        "QP1": select(start, r".* qpc.st=0x8 "),
        "connection": select(traces["connection", driver], not_a_query + r"(?!\w+_MKEY)"),
        # Linux fills its keys in by UMR, so here the model to follow is rdma-core's VFIO driver.
        "registration": select(traces["registration", driver], r"\w+_MKEY"),
    }


def first_of_each(lines: list[str]) -> dict[str, dict[str, str]]:
    commands: dict[str, dict[str, str]] = {}
    for key, fields in map(parse, lines):
        commands.setdefault(key, fields)
    return commands


def differences(
    phase: str, our_lines: list[str], their_lines: list[str]
) -> Iterator[tuple[str, str]]:
    ours, theirs = first_of_each(our_lines), first_of_each(their_lines)
    assert ours and theirs, f"no commands were traced for {phase}"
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


def unexplained(traces: Traces) -> list[str]:
    """The differences that have no reason, and the reasons that have no difference."""
    ours, theirs = phases(traces, "vfio"), phases(traces, "linux")
    found = dict(item for name in ours for item in differences(name, ours[name], theirs[name]))
    return [
        f"{difference} {detail}"
        for difference, detail in found.items()
        if not any(re.fullmatch(pattern, difference) for pattern in EXPLAINED)
    ] + [
        f"no longer differs: {pattern}"
        for pattern in EXPLAINED
        if not any(re.fullmatch(pattern, difference) for difference in found)
    ]
