"""Two daemons in network namespaces of their own, with only a veth pair and DPDK between them."""

import os
import subprocess
import sys
import unittest

from subnet import UHCA, Fabric, wait_for

PARTS = ["leaf[01],spine0,host[0-3]", "leaf[23],spine1,host[4-7]"]
ETHERNET_MTU = "1000"


def run(*command: str) -> None:
    subprocess.run(command, check=True, timeout=60)


class TwoMachines(unittest.TestCase):
    first: Fabric
    second: Fabric
    namespaces: list[int]

    @classmethod
    def enter(cls, side: int) -> list[str]:
        return ["nsenter", f"--net=/proc/{cls.namespaces[side]}/ns/net"]

    @classmethod
    def start_machine(cls, side: int) -> Fabric:
        fabric = Fabric(
            *("--topology", "fat-tree:4,2", "--sm", "none", "--local", PARTS[side]),
            *("--dpdk", f"net_af_packet0,iface=cable{side}", "--dpdk-mtu", ETHERNET_MTU),
            wrapper=cls.enter(side),
        )
        cls.addClassCleanup(fabric.close)
        return fabric

    @classmethod
    def setUpClass(cls) -> None:
        cls.namespaces = []
        for _ in PARTS:
            holder = cls.enterClassContext(
                subprocess.Popen(
                    ["unshare", "--net", "sh", "-c", "echo && cat"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                )
            )
            assert holder.stdout is not None and holder.stdout.readline()
            cls.namespaces.append(holder.pid)
        ends = [f"name cable{side} netns {pid}" for side, pid in enumerate(cls.namespaces)]
        run(*f"ip link add {ends[0]} type veth peer {ends[1]}".split())
        for side in range(2):
            run(*cls.enter(side), *f"ip link set cable{side} mtu {ETHERNET_MTU} up".split())
        cls.first, cls.second = cls.start_machine(0), cls.start_machine(1)
        cls.first.start_opensm()
        cls.await_whole_subnet()

    @classmethod
    def await_whole_subnet(cls) -> None:
        wait_for("every link", lambda: cls.first.output("iblinkinfo --line").count("Active/") == 32)

    def test_one_opensm_manages_both_halves(self) -> None:
        self.assertIn(f"sm lid {self.first.lid('host0')} ", self.second.run("sminfo", "host7"))
        self.assertEqual(self.second.run("saquery NR", "host7").count("NodeRecord dump"), 14)
        self.assertIn("another machine's part", self.first.output("true", "host7"))

    def test_perftest(self) -> None:
        for command in ["ib_write_bw -n 200", "ib_read_bw -n 50", "ib_send_lat -e -n 20"]:
            self.first.perftest(command, "host7", "host1", far=self.second)
        printed = self.first.pair(
            "ibv_rc_pingpong -c -e -n 20 -s 70000", "host4", "host2", self.second
        )
        self.assertIn("iters in", printed)
        self.assertNotIn("invalid data", printed)

    def test_open_mpi(self) -> None:
        command = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ucx"]
        command += ["--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any"]
        command += ["--mca", "btl", "self"]
        for fabric, host in [(self.first, "host1"), (self.second, "host7")]:
            place = f"UHCA_FABRIC={fabric.environment['UHCA_FABRIC']}"
            command += ["-n", "1", "env", place, "UCX_TLS=rc_verbs,ud_verbs,self"]
            command += [UHCA, "run", "--node", host, "--", os.environ["MPI_CHECK"], ":"]
        received = "cat /sys/class/infiniband/uhca0/ports/1/counters/port_rcv_data"
        before = int(self.second.run(received, "host7"))
        self.assertIn(
            "2 ranks on 2 nodes: allreduce and alltoall are right", self.first.check(*command[:-1])
        )
        self.assertGreater(4 * (int(self.second.run(received, "host7")) - before), 50_000)

    def test_silence_takes_the_links_down_and_a_return_brings_them_up(self) -> None:
        run(*self.enter(1), *"ip link set cable1 down".split())
        wait_for("half a subnet", lambda: self.first.output("ibhosts").count("Ca") == 4)
        run(*self.enter(1), *"ip link set cable1 up".split())
        self.await_whole_subnet()

        self.second.close()
        type(self).second = self.start_machine(1)
        self.await_whole_subnet()
        self.first.perftest("ib_write_bw -n 20", "host5", "host0", far=self.second)


if __name__ == "__main__":
    if os.environ.get("UHCA_TEST_IN_NAMESPACE") is None:
        os.environ["UHCA_TEST_IN_NAMESPACE"] = "1"
        as_root = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
        os.execvp("unshare", ["unshare", *as_root, "--net", sys.executable, *sys.argv])
    run(*"ip link set lo up".split())
    unittest.main()
