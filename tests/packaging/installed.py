"""A test case for a copy of uhca that an ordinary user runs while the checkout is hidden."""

import ctypes
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from harness import BUILD, ORDINARY, SOURCE, Case

CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MS_RDONLY, MS_REC, MS_PRIVATE = 0x1, 0x4000, 0x40000
MNT_DETACH = 0x2


def system_call(name: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), f"{name}{arguments}: {os.strerror(ctypes.get_errno())}")


@functools.cache
def enter_mount_namespace() -> None:
    uid, gid = os.geteuid(), os.getegid()
    system_call("unshare", CLONE_NEWNS | (CLONE_NEWUSER if uid != 0 else 0))
    if uid != 0:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    system_call("mount", None, b"/", None, MS_REC | MS_PRIVATE, None)


def hide(directory: Path, add_cleanup: Callable[..., object]) -> None:
    """Makes it look empty to this process and its children, and to nobody else."""
    enter_mount_namespace()
    system_call("mount", b"none", bytes(directory), b"tmpfs", MS_RDONLY, None)
    add_cleanup(system_call, "umount2", bytes(directory), MNT_DETACH)


class Installed(Case):
    user = ORDINARY
    hidden: Sequence[Path] = (BUILD, SOURCE)

    def setUp(self) -> None:
        super().setUp()
        for name in ("puppet", "confine"):
            self.program(name)
        for place in sorted(set(self.hidden), reverse=True):  # one may be inside the other
            hide(place, self.addCleanup)
        self.assertFalse((BUILD / "uhca").exists() or (SOURCE / "meson.build").exists())

    def check_opensm_and_perftest(self) -> None:
        self.up(sm="opensm")
        self.assertIn("SMINFO_MASTER", self.uhca("run", "--node", "host1", "--", "sminfo"))
        printed = self.both_ends("ib_send_bw -n 20 -s 8192", "host0", "host1")
        self.assertRegex(printed, r"\n 8192 +20 ")

    def check_loads_libraries_from(self, tree: Path) -> None:
        maps = Path(f"/proc/{self.puppet('host0').process.pid}/maps").read_text()
        self.assertRegex(maps, f"{tree}/.*/libuhca-rdmav")
        for binary in (self.command, *tree.glob("**/*.so")):
            self.assertNotRegex(self.succeed("readelf", "-d", binary), "RPATH|RUNPATH")
