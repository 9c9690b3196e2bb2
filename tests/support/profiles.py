"""The cards that the model can play, as lists of quirks."""

import itertools
import os

# Without this, a test that is slow on each profile takes turns.
EXHAUSTIVE = os.environ.get("UHCA_TEST_PROFILES") == "all"

PROFILES = [
    ",".join(filter(None, words))
    for words in itertools.product(
        ("cx5", "cx6", "cx7"),
        ("", "vf"),
        ("ib_virt", "no_ib_virt"),
        ("clock=free", "clock=real", "clock=both"),
    )
] + ["cx5,vf,grh", "cx7,grh"]

PCI_DEVICES = {
    "cx5": (0x1017, 0x1018),
    "cx6": (0x101B, 0x101C),
    "cx7": (0x1021, 0x101E),
}


def has(profile: str, quirk: str) -> bool:
    return quirk in profile.split(",")


def pci_device(profile: str) -> int:
    return PCI_DEVICES[profile.partition(",")[0]][has(profile, "vf")]


def perftest_options(profile: str) -> str:
    """A port that requires a GRH gets one only if perftest is given a GID's index."""
    return " -x 0" if has(profile, "grh") else ""
