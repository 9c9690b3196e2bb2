"""Both drivers do the same work on the same card, and their commands are compared."""

import unittest
from concurrent.futures import ThreadPoolExecutor

import comparison
from guest import CARD, LINUX_6_12, Guest, commands_of
from harness import built

UHCA = built("uhca")
TOUR = built("tour")
RDMA_CORE_VFIO = built("rdma_core_vfio")

# Each card's quirks, and the kernel that it meets.
CARDS = {"PF": ("cx5", None), "VF": ("cx7,vf,clock=both", LINUX_6_12)}


def record(card: str, driver: str) -> comparison.Traces:
    quirks, kernel = CARDS[card]
    with Guest() as guest:
        guest.boot(driver, "--sm", "static", "--quirks", quirks, kernel=kernel)
        guest.run("await sh -c 'ibv_devinfo | grep -q PORT_ACTIVE'")
        traces = {"start": guest.trace()}
        for subject in comparison.SUBJECTS + (("registration",) if driver == "vfio" else ()):
            traces[subject] = commands_of(guest, f"'{TOUR}' {subject}")
        start = len(guest.trace())
        guest.run("rmmod mlx5_ib mlx5_core" if driver == "linux" else f"'{UHCA}' down")
        traces["end"] = guest.trace()[start:]
        if driver == "vfio":
            traces["rdma-core"] = commands_of(guest, f"bare '{RDMA_CORE_VFIO}' {CARD}")
        return traces


class Commands(unittest.TestCase):
    def test_are_linux_s_but_for_the_listed_differences(self) -> None:
        found: dict[str, str] = {}
        for card in CARDS:
            with ThreadPoolExecutor(2) as guests:
                ours, theirs = guests.map(record, (card, card), ("vfio", "linux"))
            found |= comparison.differences(card, ours, theirs)
        unexplained = comparison.unexplained(found)
        self.assertFalse(unexplained, "\n".join(unexplained))


if __name__ == "__main__":
    unittest.main()
