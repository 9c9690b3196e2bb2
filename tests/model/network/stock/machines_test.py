"""Two daemons in network namespaces of their own, with only a veth pair and DPDK between them."""

import os
import subprocess
import sys
import unittest

from harness import MPIRUN, Sandbox, await_line, built, finish, until
from subnet import SMALL_TREE, lid_of, start_opensm

PARTS = ["leaf[01],spine0,host[0-3]", "leaf[23],spine1,host[4-7]"]
ETHERNET_MTU = "1000"


def run(*command: str) -> None:
    subprocess.run(command, check=True, timeout=60)


class TwoMachines(unittest.TestCase):
    @classmethod
    def enter(cls, side: int) -> list[str]:
        return ["nsenter", f"--net=/proc/{cls.namespaces[side]}/ns/net"]

    @classmethod
    def start_machine(cls, side: int) -> Sandbox:
        fabric = cls.enterClassContext(Sandbox())
        part = ("--topology", SMALL_TREE, "--sm", "none", "--local", PARTS[side])
        cable = ("--dpdk", f"net_af_packet0,iface=cable{side}", "--dpdk-mtu", ETHERNET_MTU)
        fabric.succeed(*cls.enter(side), fabric.command, "up", *part, *cable)
        return fabric

    @classmethod
    def setUpClass(cls) -> None:
        cls.namespaces = []
        holders = cls.enterClassContext(Sandbox())
        for _ in PARTS:
            holder = holders.start("unshare", "--net", "sh", "-c", "echo ready && exec cat")
            await_line(holder, "^ready")
            cls.namespaces.append(holder.pid)
        ends = [f"name cable{side} netns {pid}" for side, pid in enumerate(cls.namespaces)]
        run(*f"ip link add {ends[0]} type veth peer {ends[1]}".split())
        for side in range(2):
            run(*cls.enter(side), *f"ip link set cable{side} mtu {ETHERNET_MTU} up".split())
        cls.first, cls.second = cls.start_machine(0), cls.start_machine(1)
        start_opensm(cls.first)
        cls.await_whole_subnet()

    @classmethod
    def await_whole_subnet(cls) -> None:
        until(
            "every link is up",
            lambda: cls.first.on("host0", "iblinkinfo --line", None).count("Active/") == 32,
        )

    def test_one_opensm_manages_both_halves(self) -> None:
        self.assertIn(f"sm lid {lid_of(self.first, 'host0')} ", self.second.on("host7", "sminfo"))
        self.assertEqual(self.second.on("host7", "saquery NR").count("NodeRecord dump"), 14)
        self.assertIn("another machine's part", self.first.on("host7", "true", None))

    def test_impact_needs_the_whole_fabric(self) -> None:
        self.assertIn("host4 runs on another machine", self.first.refusal("impact"))

    def test_perftest(self) -> None:
        for command in ["ib_write_bw -n 200", "ib_read_bw -n 50", "ib_send_lat -e -n 20"]:
            self.first.both_ends(command, "host7", "host1", far=self.second)
        printed = self.first.both_ends(
            "ibv_rc_pingpong -c -e -n 20 -s 70000", "host4", "host2", self.second
        )
        self.assertIn("iters in", printed)

    def test_arp_finds_a_host_of_the_other_machine(self) -> None:
        server = self.second.start_on("host6", "rping -s -C 2")
        until("it listens", lambda: "LISTEN" in self.second.on("host6", "rdma resource show cm_id"))
        # A strict client has no other way to the address. Its first try may come before the joins.
        client = "env UHCA_STRICT=1 rping -c -v -C 2 -a 198.19.0.7"
        until("it connects", lambda: "rdma-ping-1" in self.first.on("host3", client, None))
        finish(server)

    def test_open_mpi(self) -> None:
        command = [*MPIRUN]
        for fabric, host in [(self.first, "host1"), (self.second, "host7")]:
            command += ["-n", "1", "env", f"UHCA_FABRIC={fabric.directory}", fabric.command]
            command += ["run", "--node", host, "--", built("mpi_check"), ":"]
        received = "cat /sys/class/infiniband/uhca0/ports/1/counters/port_rcv_data"
        before = int(self.second.on("host7", received))
        self.assertIn(
            "2 ranks on 2 nodes: allreduce and alltoall are right",
            self.first.succeed(*command[:-1]),
        )
        self.assertGreater(4 * (int(self.second.on("host7", received)) - before), 50_000)

    def test_a_switch_that_is_off_shows_at_the_far_end_of_its_cables(self) -> None:
        self.assertIn("another machine", self.second.refusal("link", "remove", "spine1:1"))
        self.assertIn("another machine", self.second.refusal("node", "off", "spine0"))
        self.second.uhca("node", "off", "spine1")
        until("it is down", lambda: self.first.status()["nodes"][8]["ports"][3]["state"] == "down")
        self.second.uhca("node", "on", "spine1")
        self.await_whole_subnet()

    def test_the_threads_of_dpdk_take_no_signal_of_a_lease(self) -> None:
        tree = self.second.uhca("env", "--node", "host5", "--sysfs").strip()
        state = self.second.succeed("cat", f"{tree}/class/infiniband/uhca0/ports/1/state")
        self.assertEqual(state, "4: ACTIVE\n")

    def test_silence_takes_the_links_down_and_a_return_brings_them_up(self) -> None:
        run(*self.enter(1), *"ip link set cable1 down".split())
        until("half is left", lambda: self.first.on("host0", "ibhosts", None).count("Ca") == 4)
        run(*self.enter(1), *"ip link set cable1 up".split())
        self.await_whole_subnet()

        self.second.uhca("down")
        type(self).second = self.start_machine(1)
        self.await_whole_subnet()
        self.first.both_ends("ib_write_bw -n 20", "host5", "host0", far=self.second)


if __name__ == "__main__":
    if os.environ.get("UHCA_TEST_IN_NAMESPACE") is None:
        os.environ["UHCA_TEST_IN_NAMESPACE"] = "1"
        as_root = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
        os.execvp("unshare", ["unshare", *as_root, "--net", sys.executable, *sys.argv])
    run(*"ip link set lo up".split())
    unittest.main()
