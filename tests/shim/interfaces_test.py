"""The ib0 and ib1 that the shim shows to a program outside a namespace of its node's own."""

import json
import unittest

from harness import ISOLATED, STATIC, Case

TOPOLOGY = """
Switch 4 "switch"
[1] "dual"[1]
[2] "dual"[2]
[3] "single"[1]

Hca 2 "dual"
[1] "switch"[1]
[2] "switch"[2]

Hca 1 "single"
[1] "switch"[3]
"""

LOOK_UP = """
import fcntl, socket, struct, sys
index = socket.if_nametoindex(sys.argv[1])
SIOCGIFADDR, SIOCGIFBRDADDR = 0x8915, 0x8919
query = struct.pack("40s", sys.argv[1].encode())
with socket.socket() as any:
    answers = [fcntl.ioctl(any, request, query) for request in (SIOCGIFADDR, SIOCGIFBRDADDR)]
print(index, socket.if_indextoname(index), *(socket.inet_ntoa(each[20:24]) for each in answers))
"""

# The server has the first address. Prints what each end sees of the other, or else the error.
TALK = """
import errno, socket, sys
family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
try:
    with socket.socket(family) as server, socket.socket(family, socket.SOCK_DGRAM) as datagrams:
        server.bind((sys.argv[1], 7000))
        server.listen()
        with socket.create_connection((sys.argv[1], 7000)) as client:
            print(client.getpeername()[0], server.accept()[1][0], end=" ")
        datagrams.bind((sys.argv[1], 7000))
        datagrams.sendto(b"x", (sys.argv[1], 7000))
        print(datagrams.recvfrom(1)[1][0])
except OSError as error:
    print(errno.errorcode[error.errno])
"""


class InterfacesTest(Case):
    def setUp(self):
        super().setUp()
        (self.home / "dual.net").write_text(TOPOLOGY)

    def isolated(self, node, *words):
        run = (self.command, "run", *STATIC, "--topology", "dual.net", "--node", node, "--")
        status, output, errors = self.attempt(*ISOLATED, *run, *words)
        return output.strip() if status == 0 else errors

    def talk(self, node, address, *wrapper):
        return self.isolated(node, *wrapper, "/usr/bin/python3", "-c", TALK, address)

    def test_a_host_with_two_ports_has_two_interfaces(self):
        first, second = "198.19.0.1 fd75:6863:6100::1", "198.18.0.1 fd75:6863:6100:1::1"
        self.assertEqual(self.isolated("dual", "hostname", "-I"), f"{first} {second}")
        listed = json.loads(self.isolated("dual", "ip", "-j", "address"))
        for name, addresses in (("ib0", first), ("ib1", second)):
            (shown,) = json.loads(self.isolated("dual", "ip", "-j", "address", "show", name))
            self.assertIn(shown, listed)
            self.assertEqual([each["local"] for each in shown["addr_info"]], addresses.split())
            files = (f"/sys/class/net/{name}/{file}" for file in ("ifindex", "address"))
            index, hardware = self.isolated("dual", "cat", *files).split()
            self.assertEqual((shown["ifindex"], shown["address"]), (int(index), hardware))
            self.assertEqual(
                self.isolated("dual", "/usr/bin/python3", "-c", LOOK_UP, name),
                f"{index} {name} {addresses.split()[0]} {addresses[:6]}.255.255",
            )

    def test_tcp_and_udp_on_the_second_network(self):
        for network in ("198.18.0.", "fd75:6863:6100:1::"):
            server, client = f"{network}5", f"{network}1"
            self.assertEqual(self.talk("dual", server), f"{server} {client} {server}")

    def test_a_host_with_one_port_leaves_the_second_network_alone(self):
        self.assertEqual(self.isolated("single", "hostname", "-I"), "198.19.0.2 fd75:6863:6100::2")
        self.assertIn("does not exist", self.isolated("single", "ip", "link", "show", "ib1"))
        self.assertEqual(self.talk("single", "198.19.0.1"), "198.19.0.1 198.19.0.2 198.19.0.1")
        self.assertEqual(self.talk("single", "198.18.0.1"), "EADDRNOTAVAIL")
        self.assertEqual(self.talk("single", "127.18.0.1"), "127.18.0.1 127.0.0.1 127.18.0.1")

    def test_nothing_is_faked_in_a_nodes_namespace(self):
        inside = ("env", "UHCA_NETNS=1")
        self.assertEqual(self.isolated("dual", *inside, "hostname", "-I"), "")
        self.assertNotIn("ib0", self.isolated("dual", *inside, "ip", "address"))
        look_up = ("/usr/bin/python3", "-c", LOOK_UP, "ib0")
        self.assertIn("OSError", self.isolated("dual", *inside, *look_up))
        self.assertEqual(self.talk("dual", "198.19.0.1", *inside), "EADDRNOTAVAIL")
        self.assertEqual(
            self.talk("dual", "127.19.0.1", *inside), "127.19.0.1 127.0.0.1 127.19.0.1"
        )
        self.assertEqual(self.isolated("dual", *inside, "cat", "/sys/class/net/ib0/type"), "32")


if __name__ == "__main__":
    unittest.main()
