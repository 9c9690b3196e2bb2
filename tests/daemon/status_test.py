"""uhca status: as JSON, as text and as a drawing."""

import re
import unittest
from collections import Counter
from xml.etree import ElementTree

from harness import Case, until

SVG = "{http://www.w3.org/2000/svg}"


def by_name(report):
    return {node["name"]: node for node in report["nodes"]}


class StatusTest(Case):
    def drawing(self):
        self.assertEqual(self.uhca("status", "--svg", "fabric.svg"), "")
        return ElementTree.parse(self.home / "fabric.svg").getroot()

    def test_nodes_ports_and_manager_agree_with_the_diagnostics(self):
        self.up("--device-name", "mlx5_0", sm="opensm")
        stat = self.uhca("run", "--node", "host1", "--", "ibstat", "mlx5_0")
        report = self.status()
        host = by_name(report)["host1"]
        port, device = host["ports"][0], host["devices"][0]
        self.assertIn(f"Base lid: {port['lid']}\n", stat)
        self.assertIn(f"SM lid: {report['subnet_manager']['lid']}\n", stat)
        self.assertIn(f"Node GUID: {host['guid']}\n", stat)
        self.assertIn(f"Firmware version: {device['firmware']}\n", stat)
        self.assertEqual((port["state"], port["rate"]), ("active", "4xEDR"))
        self.assertEqual(report["nodes"][port["peer"]["node"]]["name"], "switch0")
        self.assertEqual(host["addresses"], ["198.19.0.2", "fd75:6863:6100::2"])
        self.assertEqual((device["name"], device["healthy"]), ("mlx5_0", True))
        self.assertTrue(20 < device["celsius"] < 100)
        self.assertRegex(self.uhca("status"), r"SM +opensm on host0, LID \d")

    def test_a_fabric_with_no_manager(self):
        self.up(sm="none")
        report = self.status()
        self.assertEqual(report["subnet_manager"], {"kind": "none", "lid": None, "node": None})
        self.assertEqual(by_name(report)["host0"]["ports"][0]["state"], "init")

    def test_queues_and_counters_follow_the_work(self):
        self.up()
        first, second = self.pair()
        for _ in range(3):
            second.do("receive")
        self.assertEqual(first.complete("send"), "success")
        second.do("srq")
        sender, receiver = self.client(first), self.client(second)
        qp = receiver["qps"][0]
        self.assertEqual((receiver["program"], receiver["device"]), ("puppet", "uhca0"))
        self.assertEqual((qp["number"], qp["type"], qp["state"]), (second.qp, "RC", "RTS"))
        self.assertEqual((qp["remote_lid"], qp["remote_qp"]), (first.lid, first.qp))
        self.assertEqual(qp["receive_queue"], {"size": 32, "posted": 3, "consumed": 1, "depth": 2})
        self.assertEqual(qp["next_receive_psn"], 64)
        self.assertEqual(receiver["srqs"][0]["size"], 128)
        self.assertEqual(sender["cqs"][0]["completions"], 1)
        self.assertEqual(sender["qps"][0]["send_queue"]["consumed"], 1)

        nodes = by_name(self.status())
        sent = nodes["host0"]["ports"][0]["sent_bytes"]
        self.assertTrue(256 << 10 < sent < 260 << 10, sent)
        self.assertEqual(nodes["host1"]["ports"][0]["received_bytes"], sent)

        # With no receive posted, a send stays in its queue.
        second.do("send")
        self.assertEqual(self.client(second)["qps"][0]["send_queue"]["depth"], 1)
        self.assertRegex(self.uhca("status"), rf"{second.qp:#x} +RC +RTS .* 1 of \d+.* 2 of 32")

    def test_firmware_counts_its_objects(self):
        def counts():
            return Counter(by_name(self.status())["host0"]["devices"][0]["firmware_objects"])

        self.up()
        self.uhca("run", "--", "true")
        at_rest = counts()
        puppet = self.puppet("host0")
        puppet.do("srq")
        puppet.do("register-stack 2")
        self.assertEqual(
            counts() - at_rest, {"uars": 1, "pds": 1, "keys": 3, "cqs": 1, "srqs": 1, "qps": 1}
        )
        puppet.process.kill()
        until("its objects have gone", lambda: counts() == at_rest)

    def test_every_mr_is_listed_with_its_backing(self):
        self.up()
        puppet = self.puppet("host0")
        puppet.do("register-stack 300")  # several pages of the report
        client = self.client(puppet)
        mrs = {mr["key"]: mr for mr in client["mrs"]}
        self.assertEqual((len(client["mrs"]), len(mrs), len(client["cqs"])), (301, 301, 1))
        buffer = mrs.pop(puppet.key)
        self.assertEqual((buffer["address"], buffer["length"]), (hex(puppet.address), 256 << 10))
        self.assertEqual((buffer["backing"], len(buffer["access"])), ("shared", 4))
        self.assertTrue(all(mr["backing"].startswith("copied: ") for mr in mrs.values()))
        self.assertIn("copied: it covers part of a page", self.uhca("status"))
        self.assertIn("and 281 more", self.uhca("status"))
        self.assertEqual(self.uhca("status", "--all").count("copied: "), 300)

    def test_failures_are_explained(self):
        self.up()
        first, second = self.pair()
        self.assertEqual(first.complete("write 1"), "remote access error")
        self.assertEqual(first.ask(f"connect {second.card}"), "EINVAL")
        pid = first.process.pid
        until("it is explained", lambda: pid in [e["pid"] for e in self.status()["explanations"]])
        self.assertEqual(self.client(first)["qps"][0]["state"], "ERR")
        explanations = self.uhca("status").partition("\nExplanations\n")[2]
        self.assertIn(f"{second.key:#x}", explanations)
        self.assertIn(f"host0[{pid}]: ", explanations)

    def test_a_failed_card_is_shown(self):
        self.up("--quirks", "crash=CREATE_RMP")
        puppet = self.puppet("host0")
        self.assertNotEqual(puppet.ask("srq"), "ok")
        self.assertEqual(puppet.ask("event"), "local catastrophic error")
        device = by_name(self.status())["host0"]["devices"][0]
        self.assertEqual((device["healthy"], device["celsius"]), (False, None))
        self.assertIn("failed: " + device["failure"], self.uhca("status"))

    def test_the_drawing_shows_link_states_and_traffic(self):
        self.up("--topology", "fat-tree:4,2")
        self.assertEqual(self.pair()[0].complete("write"), "success")
        self.uhca("link", "down", "host7")
        self.uhca("link", "fault", "host6", "--drop", "1%")
        svg = self.drawing()
        classes = [group.get("class") for group in svg.iter(SVG + "g")]
        self.assertEqual([classes.count(c) for c in ("edge active", "edge down")], [15, 1])
        texts = [text.text.strip() for text in svg.iter(SVG + "text")]
        self.assertEqual(len([text for text in texts if re.fullmatch(r"25\d\.\d KiB", text)]), 2)
        self.assertLessEqual({"host7", "spine0", "down", "drop 1%, seed 1"}, set(texts))
        self.assertRegex(self.uhca("status"), r"host7:1 .* down .* link_downed 1")

    def test_a_large_fabric_is_whole(self):
        self.up("--topology", "fat-tree:18,2")
        self.assertIn("162 hosts, 27 switches; 648 of 648 ports active", self.uhca("status"))
        classes = [group.get("class") for group in self.drawing().iter(SVG + "g")]
        self.assertEqual((classes.count("node"), classes.count("edge active")), (189, 324))

    def test_the_largest_fat_tree_is_whole(self):
        self.up("--topology", "fat-tree:36,3")
        self.assertIn("11664 hosts, 1620 switches; 69984 of 69984 ports", self.uhca("status"))
        self.assertEqual(sum(len(node["ports"]) for node in self.status()["nodes"]), 69984)

    def test_names_stay_text(self):
        plain = ["<b>&lt;&amp;</b>", r"a\N\G\n\ ]; x -- y [z", "{a|b} $(id) %s {}", "h\u00f4te"]
        names = [name.encode() for name in plain] + [b"\xc2\x9b2J\xe2\x80\xae", b"\xff\\"]
        lines = [b'Switch 8 "switch"']
        lines += [b'[%d] "%s"[1]' % (port, name) for port, name in enumerate(names, 1)]
        lines += [b'\nHca 1 "%s"\n[1] "switch"[%d]' % (n, p) for p, n in enumerate(names, 1)]
        (self.home / "names.net").write_bytes(b"\n".join(lines) + b"\n")
        self.up("--topology", "names.net")

        self.puppet(plain[0], program=self.program("puppet").rename(self.home / "\x1b[2J\n"))

        self.assertTrue(self.uhca("status", "--json").isascii())
        self.assertEqual(
            set(by_name(self.status())), {"switch", *(n.decode(errors="replace") for n in names)}
        )
        shown = [*plain, "?2J?", "\ufffd\\"]
        text = self.uhca("status")
        texts = [each.text for each in self.drawing().iter(SVG + "text")]
        for name in shown:
            self.assertIn(f"\n{name} ", text)
            self.assertIn(name, [each.replace("\u00a0", " ") for each in texts])
        self.assertIn(f"(?[2J?) on {plain[0]} uhca0\n", text)
        self.assertTrue(text.replace("\n", "").isprintable())

    def test_refusals_name_their_cause(self):
        self.assertIn("no fabric is up", self.refusal("status"))
        self.up()
        self.assertIn("cannot write no/such.svg", self.refusal("status", "--svg", "no/such.svg"))
        (self.home / "old.svg").write_text("kept")
        self.environment["PATH"] = str(self.home)
        self.assertIn("install graphviz", self.refusal("status", "--svg", "old.svg"))
        self.assertEqual((self.home / "old.svg").read_text(), "kept")


if __name__ == "__main__":
    unittest.main()
