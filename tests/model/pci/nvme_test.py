"""Linux's NVMe over RDMA between two guests, across a cable pull.

The kernel's upper layers use what user verbs do not: fast registration, sends that invalidate
such a key, and draining a QP.
"""

import random
import unittest

from guest import LINUX_6_12, Guest
from harness import find, until

MIB = 1 << 20
DISK_MIB = 64
SUBSYSTEM = "nqn.2024-01.test.uhca:disk"
TARGET_ADDRESS = "192.0.2.1"
INITIATOR_ADDRESS = "192.0.2.2"
INITIATOR_NODE = "host2"
CONTROLLER = "/sys/class/nvme/nvme0"
TRACING = "/sys/kernel/debug/tracing"

# These are the kernel's numbers. The target accepts up to 1 MiB in a command.
IB_WR_REG_MR = 0x20
IB_WC_WITH_INVALIDATE = 4
COMMANDS_PER_PASS = DISK_MIB

EXPORT_DISK = f"""(set -e
    modprobe nvmet-rdma
    modprobe brd rd_nr=1 rd_size={DISK_MIB * 1024}
    mount -t configfs config /sys/kernel/config
    cd /sys/kernel/config/nvmet
    mkdir -p subsystems/{SUBSYSTEM}/namespaces/1 ports/1
    echo 1 >subsystems/{SUBSYSTEM}/attr_allow_any_host
    echo -n /dev/ram0 >subsystems/{SUBSYSTEM}/namespaces/1/device_path
    echo 1 >subsystems/{SUBSYSTEM}/namespaces/1/enable
    echo rdma >ports/1/addr_trtype
    echo ipv4 >ports/1/addr_adrfam
    echo {TARGET_ADDRESS} >ports/1/addr_traddr
    echo 4420 >ports/1/addr_trsvcid
    ln -s "$PWD/subsystems/{SUBSYSTEM}" ports/1/subsystems)"""

CONNECTION = (
    f"transport=rdma,traddr={TARGET_ADDRESS},trsvcid=4420,nqn={SUBSYSTEM},"
    "queue_size=32,keep_alive_tmo=15,reconnect_delay=1"
)


class Probe:
    """Counts the calls of a function in a guest's kernel that meet a condition."""

    def __init__(self, guest: Guest, function: str, fields: str = "", condition: str = "") -> None:
        self.guest = guest
        self.event = f"{TRACING}/events/kprobes/{function}"
        trigger = "hist:keys=common_type" + (f" if {condition}" if condition else "")
        guest.run(
            f"echo 'p:{function} {function} {fields}' >>{TRACING}/kprobe_events && "
            f"echo '{trigger}' >{self.event}/trigger"
        )

    def count(self) -> int:
        return int(find(r"Hits: (\d+)", self.guest.run(f"cat {self.event}/hist")))


class Nvme(unittest.TestCase):
    def setUp(self) -> None:
        self.target = self.enterContext(Guest())
        # IPoIB needs OpenSM, which keeps host0 for itself.
        self.target.boot("linux", "--topology", "fat-tree:4,2", "--sm", "opensm", node="host1")
        self.initiator = self.target.neighbour("linux", kernel=LINUX_6_12, node=INITIATOR_NODE)
        self.guests = (self.target, self.initiator)
        self.data = self.target.home / "data"
        self.data.write_bytes(random.Random(1).randbytes(DISK_MIB * MIB))

        for guest, address in zip(self.guests, (TARGET_ADDRESS, INITIATOR_ADDRESS), strict=True):
            guest.run(f"modprobe ib_ipoib && ip address add {address}/24 dev ib0")
            guest.run("ip link set ib0 up")
        self.target.run(EXPORT_DISK)
        self.initiator.run("modprobe nvme-rdma")
        for guest in self.guests:
            guest.run("await grep -q 1 /sys/class/net/ib0/carrier")
        self.place_probes()

    def place_probes(self) -> None:
        self.registered = Probe(
            self.initiator, "mlx5_ib_post_send", "opcode=wr->opcode", f"opcode == {IB_WR_REG_MR}"
        )
        self.invalidated = Probe(
            self.initiator,
            "nvme_rdma_recv_done",
            "status=wc->status flags=wc->wc_flags",
            f"status == 0 && flags & {IB_WC_WITH_INVALIDATE}",
        )
        self.invalidated_locally = Probe(self.initiator, "nvme_rdma_inv_rkey_done")
        # A drain posts one last WQE to a queue, and ends when the card has flushed that.
        self.drained = [Probe(guest, "mlx5_ib_drain_qp_done") for guest in self.guests]

    def link(self, action: str, *options: str) -> None:
        self.target.uhca("link", action, INITIATOR_NODE, *options)

    def await_drains(self, before: list[int]) -> None:
        """Each end drains both queues of the admin QP and of the I/O QP."""
        for probe, count in zip(self.drained, before, strict=True):
            until("the queues are drained", lambda p=probe, n=count: p.count() >= n + 4)

    def copy_across_a_cable_pull(self, operands: str) -> None:
        """Moves the whole disk in one system call, which must not notice the pull."""
        registered, invalidated = self.registered.count(), self.invalidated.count()
        drained = [probe.count() for probe in self.drained]
        # A long cable stretches the copy to 13 s or more, so the pull cannot come too late.
        self.link("fault", "--delay", "100ms")
        self.initiator.run(f"timeout 300 dd {operands} bs={DISK_MIB}M count=1 status=none & dd=$!")
        until("a command completes", lambda: self.invalidated.count() > invalidated)
        self.link("down")
        self.link("fault", "--clear")

        self.await_drains(drained)
        self.initiator.run(f"await grep -qx connecting {CONTROLLER}/state")
        completed = self.invalidated.count() - invalidated
        self.assertLess(completed, COMMANDS_PER_PASS)
        self.assertGreater(self.registered.count() - registered, completed, "none was in flight")

        self.link("up")
        self.initiator.run("wait $dd")
        self.assertGreaterEqual(self.invalidated.count() - invalidated, COMMANDS_PER_PASS)

    def check_health(self, guest: Guest) -> None:
        log = guest.run("dmesg")
        self.assertNotRegex(
            log, "WARNING|BUG|Call Trace|blocked for more|failed to drain|error cqe"
        )
        self.assertEqual(guest.run("cat /proc/sys/kernel/tainted"), "0\n", log)
        self.assertEqual([command for command in guest.trace() if " failed: " in command], [])

    def test_a_disk_is_written_and_read_across_cable_pulls(self) -> None:
        self.initiator.run(f"echo {CONNECTION} >/dev/nvme-fabrics && await test -b /dev/nvme0n1")

        self.copy_across_a_cable_pull(
            f"if={self.data} iflag=fullblock of=/dev/nvme0n1 oflag=direct"
        )
        self.target.run(f"cmp /dev/ram0 {self.data}")
        self.copy_across_a_cable_pull("if=/dev/nvme0n1 iflag=direct of=/run/copy")
        self.initiator.run(f"cmp /run/copy {self.data}")
        self.assertGreaterEqual(self.initiator.run("dmesg").count("Successfully reconnected"), 2)
        self.assertEqual(self.invalidated_locally.count(), 0)

        drained = [probe.count() for probe in self.drained]
        self.initiator.run(f"echo 1 >{CONTROLLER}/delete_controller && ! test -e /dev/nvme0n1")
        self.await_drains(drained)
        # This waits for the target's last queue, and so for every drain that it has begun.
        self.target.run(f"rm /sys/kernel/config/nvmet/ports/1/subsystems/{SUBSYSTEM}")
        for guest in self.guests:
            self.check_health(guest)


if __name__ == "__main__":
    unittest.main()
