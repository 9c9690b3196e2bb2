"""perftest's raw Ethernet programs between two hosts, and raw packet QPs as tools see them."""

import json
import unittest

from harness import Case, await_line, built, find, finish, until

RESULT = r"#bytes.*\n(?:.*\n)??\s*(\d+)\s+\d+\s+\d+\.\d+"


class Raw(Case):
    def setUp(self):
        super().setUp()
        self.uhca("up", "--link-layer", "ethernet")

    def mac(self, node):
        gid = find(r"GID\[\s*0\]:\s+(\S+),", self.on(node, "ibv_devinfo -v"))
        octets = bytearray.fromhex(gid.replace(":", ""))
        octets[8] ^= 2
        return (octets[8:11] + octets[13:]).hex(":")

    def serve_frames(self, command):
        """Starts a server on host1, and returns once it takes frames."""
        server = self.start_on("host1", f"{command} --server -E {self.mac('host0')}")

        def is_ready():
            clients = self.status()["clients"]
            qps = [qp for each in clients if "flow rule" in each["objects"] for qp in each["qps"]]
            return server.poll() is not None or any(qp["state"] in ("RTR", "RTS") for qp in qps)

        until("the server has its flow", is_ready)
        return server

    def test_perftest(self):
        ours, theirs = self.mac("host0"), self.mac("host1")
        for command in (
            "raw_ethernet_bw -n 200 -s 1500",
            "raw_ethernet_lat -n 50",
        ):
            with self.subTest(command):
                server = self.serve_frames(f"{command} -F -B {theirs}")
                find(RESULT, self.on("host0", f"{command} -F --client -B {ours} -E {theirs}"))
                find(RESULT, finish(server))

    def test_tools_show_the_qps(self):
        puppet = self.start_on("host0", f"{built('raw_test')} --gtest_filter=*.HoldsQps")
        both, listener = map(int, await_line(puppet, "^holding").split()[1:])
        clients = [each for each in self.status()["clients"] if each["pid"] == puppet.pid]
        qps = {qp["number"]: qp for client in clients for qp in client["qps"]}
        self.assertEqual(
            {number: (qp["type"], qp["state"]) for number, qp in qps.items()},
            {both: ("RAW", "RTS"), listener: ("RAW", "ERR")},
        )
        self.assertEqual(qps[both]["receive_queue"]["depth"], 16)
        self.assertEqual(qps[both]["send_queue"]["consumed"], 1)

        listed = json.loads(self.on("host0", "rdma -j resource show qp"))
        self.assertEqual(
            {qp["lqpn"]: (qp["type"], qp["state"]) for qp in listed if qp.get("pid") == puppet.pid},
            {both: ("RAW_PACKET", "RTS"), listener: ("RAW_PACKET", "ERR")},
        )
        self.assertEqual(json.loads(self.on("host0", "rdma -j resource"))[0]["qp"], len(listed))
        finish(puppet)

    def test_strict(self):
        run = ("run", "--strict", "--", built("raw_test"))
        self.assertNotIn("misuse", self.uhca(*run, "--gtest_filter=Frames.*:Flows.GoByPriority"))
        printed = finish(self.start(self.command, *run, "--gtest_filter=*.ChangesAFrame*"), None)
        self.assertRegex(printed, r"changed-buffer: QP 0x\w+ wr_id 7")


if __name__ == "__main__":
    unittest.main()
