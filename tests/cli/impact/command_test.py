"""Tries `uhca impact` on awkward fabrics, and checks its words and drawings."""

import re
import select
import socket
import threading
import unittest
from collections import Counter
from xml.etree import ElementTree

from harness import Case, Sandbox
from routed import Routed, impact

SVG = "{http://www.w3.org/2000/svg}"


def topology(*cables, **switches):
    """Each cable is "NODE:PORT NODE:PORT". A node is a host unless its ports are given."""
    ends = [[end.rsplit(":", 1) for end in cable.split(" ")] for cable in cables]
    text = ""
    for name in dict.fromkeys(name for cable in ends for name, _ in cable):
        ports = max(int(port) for cable in ends for node, port in cable if node == name)
        text += f'\nSwitch {switches[name]} "{name}"\n' if name in switches else ""
        text += "" if name in switches else f'\nHca {ports} "{name}"\n'
        text += "".join(f'[{a}] "{far}"[{b}]\n' for (near, a), (far, b) in ends if near == name)
    return text


RING = topology(
    *(f"h{i}:1 s{i}:3" for i in range(5)),
    *(f"s{i}:1 s{(i + 1) % 5}:2" for i in range(5)),
    **{f"s{i}": 4 for i in range(5)},
)


class Fabrics(Routed, Case):
    def save(self, text):
        (self.home / "fabric.net").write_text(text)
        return "fabric.net"

    def cost(self, *parts):
        found = impact(self, *parts)
        return found["disturbed"], found["cut"], found["lost"]


class Ring(Fabrics):
    def loop_under(self, engine, roots=""):
        self.route(self.save(RING), engine, roots, first="h0")
        return [(hop["from"], hop["to"]) for hop in impact(self)["credit_loop"]]

    def test_minhop_makes_a_credit_loop(self):
        clockwise = [(f"s{i}:1", f"s{(i + 1) % 5}:2") for i in range(5)]
        self.assertEqual(self.loop_under("minhop"), clockwise)
        self.assertRegex(self.uhca("impact"), r"Credit loop  5 cables .*\n +s0:1 to s1:2\n")

    def test_updn_makes_none(self):
        self.assertEqual((self.loop_under("updn", roots="s2"), self.engine()), ([], "updn"))
        self.assertIn("Unreachable  none\nCredit loop  none\n", self.uhca("impact"))

    def test_updn_with_no_root_is_minhop(self):
        self.assertEqual((len(self.loop_under("updn")), self.engine()), (5, "minhop"))

    def test_a_loop_under_lash_comes_with_its_assumption(self):
        self.assertEqual((len(self.loop_under("lash")), self.engine()), (5, "lash"))
        self.assertRegex(self.uhca("impact"), r"(?s)if their routes share a virtual lane.*lash")

    def test_the_smaller_side_of_a_split_is_lost(self):
        self.loop_under("minhop")
        self.assertEqual(self.cost("s0:1")[1:], (0, []))
        self.assertEqual(self.cost("s0:1", "s3:2")[1:], (12, ["h1", "h2"]))
        self.assertEqual(impact(self, "s0:1", "s3:2")["lost_managers"], [])
        self.assertEqual(impact(self, "s1:1", "s0:2")["lost_managers"], ["h0"])
        self.assertIn("SM           lost on h0,", self.uhca("impact", "s0"))


class EdgeCases(Fabrics):
    def test_two_rails_whose_lids_overlap(self):
        rails = topology("a:1 s1:1", "b:1 s1:2", "c:1 s1:3", "a:2 s2:1", "b:2 s2:2", s1=4, s2=4)
        self.up("--topology", self.save(rails), sm="opensm")
        self.assertEqual(impact(self)["unreachable"], 0)
        self.assertEqual(self.cost("s2"), (2, 0, []))
        self.assertEqual(self.cost("s1"), (6, 4, ["c"]))
        self.assertEqual(self.cost("b:1"), (4, 2, []))
        self.assertEqual(self.cost("b"), (4, 4, ["b"]))
        self.assertEqual(impact(self, "a:2")["lost_managers"], ["a"])

    def test_a_host_forwards_nothing(self):
        self.up("--topology", self.save(topology("a:1 b:1", "b:2 c:1")))
        found = impact(self)
        self.assertEqual((found["pairs"], found["disconnected"], found["unreachable"]), (6, 2, 2))
        self.assertEqual([(c["cut"], c["disturbed"]) for c in found["cables"]], [(2, 2)] * 2)
        self.assertEqual(self.cost("c:1"), (2, 2, ["c"]))

    def test_routers_and_aggregation_nodes_are_not_hosts(self):
        text = topology("a:1 s:1", "b:1 s:2", s=4)
        text += '\nRt 1 "router"\n[1] "s"[3]\n'
        text += (
            '\nCa 1 "H-0000000000000108" # "Mellanox Technologies Aggregation Node"\n[1] "s"[4]\n'
        )
        self.up("--topology", self.save(text))
        self.assertEqual(impact(self)["pairs"], 2)
        self.assertEqual(self.cost("s"), (2, 2, ["a", "b"]))
        self.assertEqual(self.cost("router", "s:4"), (0, 0, []))

    def test_with_no_subnet_manager_only_cuts_are_known(self):
        self.up("--topology", "fat-tree:4,2", sm="none")
        self.assertEqual(self.cost("leaf1"), (0, 26, ["host2", "host3"]))
        self.assertIn("56 have a path that no subnet manager has routed", self.uhca("impact"))

    def test_what_is_down_costs_nothing_more(self):
        self.up("--topology", "fat-tree:4,2")
        self.uhca("node", "off", "host7", "spine1")
        found = impact(self, "host7", "spine1", "leaf0:4")
        self.assertEqual([part["down"] for part in found["parts"]], [True] * 3)
        self.assertEqual(
            (found["pairs"], found["unreachable"], found["disconnected"]), (56, 14, 14)
        )
        self.assertEqual(self.cost("host7", "spine1", "leaf0:4"), (0, 0, []))
        self.assertEqual(self.cost("leaf3"), (12, 12, ["host6"]))
        self.assertIn("Already down spine1\n", self.uhca("impact", "spine1"))
        self.assertRegex(self.uhca("impact"), r"(?s)\n7 +host0 +- +host7\n.*\ndown +down +spine1\n")

    def test_a_stale_route_is_traced_to_its_last_switch(self):
        self.route(
            self.save(topology("a:1 s:1", "b:1 t:1", "s:2 t:2", s=2, t=2)), "minhop", "", "a"
        )
        self.uhca("link", "down", "s:2")
        self.assertIn(
            {"name": "b", "sources": 1, "first_source": "a", "last_switch": "s"},
            impact(self)["unreachable_hosts"],
        )

    def test_a_cable_has_two_names_and_fails_once(self):
        self.up("--topology", "fat-tree:4,2")
        self.assertEqual(impact(self, "leaf0:3", "spine0:1", "leaf0:3"), impact(self, "leaf0:3"))
        self.assertEqual(self.cost("spine0:1"), self.cost("leaf0:3"))

    def test_namesakes_are_shown_by_guid(self):
        text = "".join(
            f'Switch 1 "S-{n:016}" # "twin"\n[1] "h{n}"[1]\n\nHca 1 "h{n}"\n\n' for n in (1, 2)
        )
        self.up("--topology", self.save(text))
        self.assertEqual([node["name"] for node in self.status()["nodes"]].count("twin"), 2)
        names = [switch["name"] for switch in impact(self)["switches"]]
        self.assertEqual(names, [f"0x{n:016}" for n in (1, 2)])
        self.assertEqual([self.cost(name)[2] for name in names], [["h1"], ["h2"]])

    def test_tables_of_many_pages(self):
        self.up("--topology", "fat-tree:24,3")
        found = impact(self)
        self.assertEqual((found["hosts"], found["unreachable"]), (3456, 0))
        self.assertLess(len(self.uhca("impact").splitlines()), 40)

    def test_a_change_during_the_reading_is_seen_whole_or_not_at_all(self):
        self.up("--topology", "fat-tree:4,2")
        before = impact(self)
        self.uhca("link", "down", "leaf0:3")
        after = impact(self)
        self.uhca("link", "up", "leaf0:3")
        for moment in range(1, 12):
            self.uhca("link", "down", "leaf0:3")
            with Sandbox() as outside:
                relay = Relay(outside, self, moment, lambda: self.uhca("link", "up", "leaf0:3"))
                found = impact(outside)
                relay.stop()
            self.assertIn(found, (before, after), f"the link came up at request {moment}")

    def test_refusals_name_their_cause(self):
        self.assertIn("no fabric is up", self.refusal("impact"))
        self.up()
        for words, cause in (
            (["host0", "nosuch"], 'no node "nosuch"'),
            ([""], 'no node ""'),
            (["switch0:9"], "PORT from 1 to 8"),
            (["switch0:8"], "switch0:8 has no cable"),
            (["--svg", "no/such.svg"], "cannot write no/such.svg"),
        ):
            self.assertIn(cause, self.refusal("impact", *words))


class Relay:
    """Stands in for the daemon of `outside`, and makes a change before it passes one request on."""

    def __init__(self, outside, fabric, moment, change):
        outside.directory.mkdir()
        self.listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.listener.bind(str(outside.directory / "socket"))
        self.listener.listen()
        self.thread = threading.Thread(target=self.serve, args=(fabric, moment, change))
        self.thread.daemon = True
        self.thread.start()

    def serve(self, fabric, moment, change):
        daemons = {}
        while True:
            client = select.select([self.listener, *daemons], [], [])[0][0]
            if client is self.listener:
                try:
                    client = self.listener.accept()[0]
                except OSError:
                    break
                daemons[client] = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
                daemons[client].connect(str(fabric.directory / "socket"))
            elif request := client.recv(1 << 16):
                if (moment := moment - 1) == 0:
                    change()
                daemons[client].send(request)
                client.send(daemons[client].recv(1 << 16))
            else:
                daemons.pop(client).close()
                client.close()
        for each in (self.listener, *daemons, *daemons.values()):
            each.close()

    def stop(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.thread.join()


class Presentation(Fabrics):
    def draw(self, *words):
        """Returns the number of elements in each class, and the texts."""
        self.assertEqual(self.uhca(*words, "--svg", "fabric.svg"), "")
        svg = ElementTree.parse(self.home / "fabric.svg").getroot()
        classes = Counter(group.get("class") for group in svg.iter(SVG + "g"))
        return classes, [text.text.strip() for text in svg.iter(SVG + "text")]

    def test_the_ranking_is_drawn_with_a_legend(self):
        for ports in (4, 18):  # Graphviz arranges only the smaller tree.
            self.up("--topology", f"fat-tree:{ports},2")
            classes, texts = self.draw("impact")
            self.assertEqual(
                [classes[name] for name in ("node cuts", "node disturbs", "edge cuts")],
                [ports, ports // 2, ports**2 // 2],
            )
            self.assertIn("cuts 10% of the pairs or more", texts)
            self.assertNotIn("cuts and disturbs none", texts)
            self.uhca("down")

    def test_an_outage_is_drawn_with_a_legend(self):
        self.up("--topology", "fat-tree:4,2")
        classes, texts = self.draw("impact", "spine0", "leaf3:1")
        names = ("node failing", "edge failing", "node lost", "edge much-busier", "edge busier")
        self.assertEqual([classes[name] for name in names], [1, 5, 1, 3, 0])
        self.assertLessEqual({"fails", "host is lost", "6 to 10"}, set(texts))

    def test_a_node_that_is_off_is_drawn_so(self):
        self.up("--topology", "fat-tree:4,2")
        self.uhca("node", "off", "spine0", "host3")
        for command in ("status", "impact"):
            classes, texts = self.draw(command)
            self.assertEqual((classes["node off"], texts.count("powered off")), (2, 2))

    def test_all_gives_each_part_a_row(self):
        self.up("--topology", "fat-tree:8,2")
        self.assertIn("leaf0, leaf1, leaf2 and 5 more\n", self.uhca("impact"))
        rows = re.findall(r"^\d+ +\d+ +\S+(?: to \S+)?$", self.uhca("impact", "--all"), re.M)
        self.assertEqual(len(rows), 12 + 64)
        self.assertIn(" and 5 more\n", self.uhca("impact", "leaf0", "leaf1"))
        self.assertIn("host6, host7\n", self.uhca("impact", "--all", "leaf0", "leaf1"))

    def test_names_stay_text(self):
        name = "<b>&amp;\\N{}\u202e"
        self.up("--topology", self.save(topology(f"a:1 {name}:1", f"b:1 {name}:2", **{name: 2})))
        self.assertEqual(impact(self)["switches"][0]["name"], name)
        for words in (["impact"], ["impact", name]):
            self.assertIn(name[:-1] + "?", self.uhca(*words))
            self.assertIn(name[:-1] + "?", self.draw(*words)[1])


if __name__ == "__main__":
    unittest.main()
