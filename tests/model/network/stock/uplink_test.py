"""Two parts of an Ethernet fabric, and two kernels, on one veth pair in namespaces of their own."""

import unittest

from empty_network import enter_empty_network
from harness import Case, Sandbox, await_line, finish, until
from subnet import SMALL_TREE

# The first part's uplink is at a switch, and the second's at its only host.
PARTS = ["leaf[01],spine0,host[0-3]", "host7"]
ETHERNET = ("--link-layer", "ethernet")
PINGPONG = "ibv_rc_pingpong -g 3 -m 4096 -c -e -n 20 -s 70000"
RPING = "rping -V -v -C 3 -S 5000"


class TwoParts(unittest.TestCase):
    @classmethod
    def enter(cls, side: int) -> list[str]:
        return ["nsenter", f"--net=/proc/{cls.namespaces[side]}/ns/net"]

    @classmethod
    def inside(cls, side: int, command: str) -> str:
        return cls.holders.succeed(*cls.enter(side), *command.split())

    @classmethod
    def start_part(cls, side: int) -> Sandbox:
        fabric = cls.enterClassContext(Sandbox())
        part = ("--topology", SMALL_TREE, "--local", PARTS[side], "--ip", f"10.0.0.{side + 1}/24")
        cable = ("--dpdk", f"net_af_packet0,iface=cable{side}", "--mtu", "4200")
        fabric.succeed(*cls.enter(side), fabric.command, "up", *ETHERNET, *part, *cable)
        return fabric

    @classmethod
    def setUpClass(cls) -> None:
        cls.namespaces = []
        cls.holders = cls.enterClassContext(Sandbox())
        for _ in PARTS:
            holder = cls.holders.start("unshare", "--net", "sh", "-c", "echo ready && exec cat")
            await_line(holder, "^ready")
            cls.namespaces.append(holder.pid)
        cls.inside(0, f"ip link add cable0 type veth peer name cable1 netns {cls.namespaces[1]}")
        for side in range(2):
            cls.inside(side, f"ip link set cable{side} mtu 4200 up")
        cls.first, cls.second = cls.start_part(0), cls.start_part(1)

    def test_a_kernel_on_the_wire_pings_hosts_that_have_run_nothing(self) -> None:
        self.assertIn("PROMISC", self.inside(0, "ip link show cable0"))
        # The outside is the ninth host of the topology, and must not take that one's address.
        for address in ("10.0.0.9/24", "198.19.0.9/16", "fd75:6863:6100::9/64 nodad"):
            self.inside(1, f"ip address add {address} dev cable1")
        for address in ("10.0.0.1", "198.19.0.3", "fd75:6863:6100::2"):
            self.inside(1, f"ping -c 1 -w 60 -s 4000 {address}")
        self.assertNotIn("198.19.0.9", self.first.uhca("status", "--json"))

    def test_rc_is_plain_roce_on_the_wire(self) -> None:
        fields = "-T fields -e ip.src -e ip.dst -e udp.dstport -e infiniband.bth.opcode".split()
        shark = self.holders.start(*self.enter(1), "tshark", "-l", "-i", "cable1", *fields)
        await_line(shark, "Capture started")
        self.assertIn("iters in", self.first.both_ends(PINGPONG, "host7", "host3", self.second))
        await_line(shark, r"^198.19.0.4\t10.0.0.2\t4791\t0$")  # This is a SEND's first packet.
        await_line(shark, r"^198.19.0.4\t10.0.0.2\t4791\t17$")  # This is an ACK.
        shark.terminate()
        finish(shark, None)

    def test_rdma_cm_both_ways(self) -> None:
        near, far = (self.first, "host0"), (self.second, "host7")
        for (serving, host), address, (asking, client) in (
            (near, "10.0.0.1", far),
            (far, "fd75:6863:6100::8", near),
        ):
            server = serving.start_on(host, f"stdbuf -oL {RPING} -d -s -a {address}")
            await_line(server, "rdma_listen")
            self.assertIn("rdma-ping-2", asking.on(client, f"{RPING} -c -a {address}"))
            finish(server)

    def test_the_uplink_is_a_cable_like_any_other(self) -> None:
        self.assertEqual(self.first.status()["problems"], [])
        self.assertIn("another machine", self.first.refusal("link", "remove", "outside"))
        self.first.uhca("link", "fault", "outside", "--drop", "2%")
        # A ping-pong may exit while its last ACK is lost, but perftest waits for its peer.
        self.first.both_ends("ib_send_bw -b -x 3 -s 70000 -n 20", "host7", "host1", self.second)
        self.assertRegex(self.first.uhca("status"), "leaf0:4 - outside:1 has a fault")
        self.assertGreater(self.uplink()["errors"]["symbol_error"], 0)
        self.first.uhca("link", "fault", "outside", "--clear")
        self.first.uhca("link", "down", "leaf0:4")
        self.assertEqual(self.uplink()["state"], "down")
        self.first.uhca("link", "up", "leaf0:4")
        until("it is up", lambda: self.uplink()["state"] == "active")

    def uplink(self):
        nodes = self.first.status()["nodes"]
        return next(node for node in nodes if node["name"] == "leaf0")["ports"][3]


class SharedMemory(Case):
    def test_long_frames_cross_memif_whole(self) -> None:
        far = self.enterContext(Sandbox())
        for fabric, role, part in ((far, "server", PARTS[0]), (self, "client", PARTS[1])):
            cable = ("--dpdk", f"net_memif0,role={role}", "--mtu", 4200)
            fabric.uhca("up", *ETHERNET, "--topology", SMALL_TREE, "--local", part, *cable)
        self.assertIn("iters in", self.both_ends(PINGPONG, "host3", "host7", far))
        self.assertEqual([fabric.status()["problems"] for fabric in (self, far)], [[], []])


class Refusals(Case):
    def test_options_that_do_not_go_together(self) -> None:
        port = ("--dpdk", "net_null0")
        for cause, *options in (
            ("--link-layer ethernet", *port),
            ("needs --dpdk", *ETHERNET, "--local", "host0"),
            ("host1 cannot reach the uplink", *ETHERNET, *port, "--local", "host[01]"),
            ("from 256 to 9978", *ETHERNET, *port, "--dpdk-mtu", "9979"),
        ):
            self.assertIn(cause, self.refusal("up", *options))


if __name__ == "__main__":
    enter_empty_network()
    unittest.main()
