"""Linux's IPoIB and rdma_cm against ours: on a software host, and on a card behind VFIO.

Nobody is told another's link address. Linux is host0, the software host is host1, and our driver
in a guest is host2.
"""

import unittest

from guest import CARD, Guest
from harness import await_line, built, finish, until

UHCA = built("uhca")
RPING = "rping -V -v -C 5 -S 3000"
LINUX = ("198.19.7.7", "fd75:6863:6100::7:7")
SOFTWARE = ("198.19.0.2", "fd75:6863:6100::2")
VFIO = ("198.19.8.8", "fd75:6863:6100::8:8")


def configure(guest, addresses):
    guest.run(f"ip link set ib0 up && ip address add {addresses[0]}/16 dev ib0")
    guest.run(f"ip address add {addresses[1]}/64 dev ib0 nodad")
    guest.run("await grep -q 1 /sys/class/net/ib0/carrier")


def start_rping(guest, address):
    guest.run(f"rm -f /tmp/rping; stdbuf -oL {RPING} -d -s -a {address} >/tmp/rping & server=$!")
    guest.run("await grep -qs rdma_listen /tmp/rping")


def ping(address, size=3000):
    return f"ping -c 1 -w 60 -s {size} {address}"


class BesideLinux(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.linux = cls.enterClassContext(Guest())
        cls.linux.boot("linux", "--netns", "--sm", "opensm", "--topology", "fat-tree:4,2")
        cls.vfio = cls.linux.neighbour("vfio", node="host2")
        # A guest may have to fetch its kernel, but no other program needs the machine's network.
        cls.linux.launcher = ("unshare", "--net")
        cls.linux.run("/sbin/modprobe ib_ipoib")
        configure(cls.linux, LINUX)

    def rping_between(self, server, address, client):
        start_rping(server, address)
        self.assertIn("rdma-ping-4", client.run(f"{RPING} -c -a {address}"))
        server.run("wait $server")

    def test_1_rping_with_a_software_host(self):
        """It comes first, so that each rdma_cm must do its own asking."""
        for theirs, ours in zip(LINUX, SOFTWARE, strict=True):
            start_rping(self.linux, theirs)
            self.assertIn("rdma-ping-4", finish(self.linux.outside(f"{RPING} -c -a {theirs}")))
            self.linux.run("wait $server; ip neighbour flush dev ib0")
            server = self.linux.outside(f"stdbuf -oL {RPING} -d -s -a {ours}")
            await_line(server, "rdma_listen")
            self.assertIn("rdma-ping-4", self.linux.run(f"{RPING} -c -a {ours}"))
            finish(server)

    def test_2_ping_with_a_software_host(self):
        for theirs, ours in zip(LINUX, SOFTWARE, strict=True):
            self.linux.run(f"ip neighbour flush dev ib0; {ping(ours)}")
            finish(self.linux.outside(ping(theirs)))
        self.linux.run(ping("198.19.0.8"))  # No program has run on this host.

    def test_3_linux_checks_our_segments_and_we_join_its(self):
        self.linux.run("head -c 3000000 /dev/urandom >/tmp/data")
        for port, address in enumerate(SOFTWARE, 5000):
            echo = self.linux.outside(f"busybox nc -l -p {port} -e cat")
            self.linux.run(f"await busybox nc {address} {port} </tmp/data >/tmp/echoed")
            finish(echo)
            self.linux.run("cmp /tmp/data /tmp/echoed")
        self.assertRegex(self.linux.run("nstat -az TcpInCsumErrors"), r"TcpInCsumErrors +0 ")

    def test_4_a_card_s_ib0_is_configured_as_linux_s_is(self):
        configure(self.vfio, VFIO)
        for theirs, ours in zip(LINUX, VFIO, strict=True):
            self.rping_between(self.linux, theirs, self.vfio)
            self.linux.run("ip neighbour flush dev ib0")
            self.rping_between(self.vfio, ours, self.linux)
            self.linux.run(ping(ours))
            self.vfio.run(ping(theirs))
        self.vfio.run(ping(SOFTWARE[0]))

    def test_5_a_card_needs_only_its_own_address(self):
        gid = self.vfio.run("cat /sys/class/infiniband/uhca0/ports/1/gids/0").strip()
        for address, prefix in (("198.19.9.1", ""), ("198.19.9.2", "/16")):
            self.vfio.run(f"echo {address}{prefix} {gid} >/tmp/own; '{UHCA}' down")
            self.vfio.run(f"'{UHCA}' up --vfio {CARD} --addresses /tmp/own")
            self.linux.run(ping(address, 1000))  # Only a kernel puts fragments together.
            self.rping_between(self.vfio, address, self.linux)
            self.rping_between(self.linux, LINUX[0], self.vfio)
            # Only an address with a prefix becomes the machine's.
            self.assertEqual(address in self.vfio.run("ip address"), bool(prefix))
            if not prefix:
                self.vfio.run(f"ip link set ib0 up && ip address add {address}/16 dev ib0")
            self.vfio.run(ping(LINUX[0]))

    def test_6_a_card_may_have_a_namespace(self):
        self.vfio.run(f"'{UHCA}' down; '{UHCA}' up --vfio {CARD} --addresses /tmp/own --netns")
        self.assertNotIn("ib0", self.vfio.run("ip link"))
        self.vfio.run(f"'{UHCA}' run -- {ping(LINUX[0])}")

    def test_7_a_host_s_programs_keep_their_network_through_a_loan(self):
        server = self.linux.outside("busybox nc -ll -p 6000 -e hostname")
        asking = "busybox nc -w 10 198.19.0.2 6000"
        until("it listens", lambda: self.linux.on("host3", asking, None) == "host1\n")
        self.linux.uhca("vm", "--driver", "linux", "--node", "host1", "--", "true")
        self.assertEqual(self.linux.on("host3", asking), "host1\n")
        server.terminate()


if __name__ == "__main__":
    unittest.main()
