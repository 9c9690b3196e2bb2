"""Checks `uhca impact` against stock tools, and against datagrams between all pairs of hosts."""

import re
import signal
import unittest
from collections import Counter
from itertools import permutations

from harness import await_line, until
from routed import impact, tree


def routes_in_dump(fabric):
    """Walks the tables that dump_fts prints. Gives each pair the nodes and ports on its routes."""
    nodes = fabric.status()["nodes"]
    tables = {}
    for section in fabric.on("host0", "dump_fts").split("Unicast lids")[1:]:
        entries = re.findall(r"^(0x\w+) (\d+) ", section, re.M)
        name = re.search(r"\((\w+)\):", section)[1]
        tables[name] = {int(lid, 16): int(port) for lid, port in entries}
    routes = {}
    for source, destination in permutations((n for n in nodes if n["kind"] == "host"), 2):
        crossed = routes[source["name"], destination["name"]] = {source["name"]}
        target = destination["ports"][0]
        for lid in range(target["lid"], target["lid"] + 2 ** target["lmc"]):
            node, port = source, 1
            while node is not destination:
                peer = node["ports"][port - 1]["peer"]
                crossed.add(f"{node['name']}:{port}")
                node = nodes[peer["node"]]
                crossed |= {node["name"], f"{node['name']}:{peer['port']}"}
                port = tables.get(node["name"], {}).get(lid)
    return routes


class Post:
    """A postman on every host."""

    def __init__(self, fabric):
        names = [node["name"] for node in fabric.status()["nodes"] if node["kind"] == "host"]
        program = fabric.program("postman")
        self.postmen = {name: fabric.start_on(name, str(program)) for name in names}
        self.addresses = {name: await_line(each) for name, each in self.postmen.items()}
        self.names = {address.split()[0]: name for name, address in self.addresses.items()}
        self.round = 0

    def ask_all(self, line):
        for postman in self.postmen.values():
            print(line, file=postman.stdin, flush=True)
        return {name: await_line(postman) for name, postman in self.postmen.items()}

    def silent_pairs(self):
        heard = self.ask_all(f"heard {self.round}")
        pairs = {(self.names[lid], name) for name, lids in heard.items() for lid in lids.split()}
        return set(permutations(self.postmen, 2)) - pairs

    def failing_pairs(self, expected):
        """Sends between all pairs, and waits until no more than the expected number are silent."""
        self.round += 1
        answers = self.ask_all(f"send {self.round} {' '.join(self.addresses.values())}")
        assert set(answers.values()) == {"sent"}, answers
        until("the datagrams arrive", lambda: len(self.silent_pairs()) <= expected)
        return self.silent_pairs()


class StockTools(unittest.TestCase):
    def test_every_part_disturbs_the_pairs_that_dump_fts_routes_through_it(self):
        for ports, engine in ((4, "minhop"), (6, "updn"), (4, "minhop --lmc 2")):
            with self.subTest(engine), tree(ports, engine) as fabric:
                # A damaged tree has no symmetry that could hide a mistake.
                fabric.power_off("core1")
                routes = routes_in_dump(fabric).values()
                expected = Counter(part for crossed in routes for part in crossed)
                ranking = impact(fabric)
                for part in ranking["switches"] + ranking["cables"]:
                    self.assertEqual(part["disturbed"], expected[part["name"]], part)
                parts = {"spine1", "leaf3:4", "host5"}
                self.assertEqual(
                    impact(fabric, *parts)["disturbed"],
                    sum(1 for crossed in routes if crossed & parts),
                )


class Traffic(unittest.TestCase):
    def check_failure(self, fabric, *parts):
        """The disturbed pairs fail while OpenSM is stopped, and then only the cut ones."""
        post = Post(fabric)
        self.assertEqual(post.failing_pairs(0), set())
        fabric.opensm.send_signal(signal.SIGSTOP)
        predicted = impact(fabric, *parts)
        routes = routes_in_dump(fabric)
        fabric.uhca("node", "off", *parts)
        failing = post.failing_pairs(predicted["disturbed"])
        self.assertEqual(len(failing), predicted["disturbed"])
        self.assertEqual(failing, {pair for pair, way in routes.items() if way & set(parts)})
        self.assertEqual(impact(fabric)["unreachable"], len(failing))
        self.assertGreater(len(failing), 0)

        with fabric.rerouting():
            fabric.opensm.send_signal(signal.SIGCONT)
        failing = post.failing_pairs(predicted["cut"])
        self.assertEqual(len(failing), predicted["cut"])
        self.assertEqual(failing, {pair for pair in routes if set(pair) & set(predicted["lost"])})
        after = impact(fabric)
        self.assertEqual(after["disconnected"], predicted["cut"])
        self.assertEqual(after["busiest_if_even"], predicted["busiest_if_even_after"])

    def check_tree(self, ports, engine):
        for part in ("core0", "spine0", "leaf1"):
            with self.subTest(part), tree(ports, engine) as fabric:
                self.check_failure(fabric, part)

    def test_a_4_port_tree(self):
        for engine in ("ftree", "updn", "minhop"):
            with self.subTest(engine):
                self.check_tree(4, engine)

    def test_a_6_port_tree(self):
        self.check_tree(6, "ftree")

    def test_an_8_port_tree(self):
        self.check_tree(8, "ftree")

    def test_parts_that_fail_together(self):
        with tree(4, "minhop") as fabric:
            self.check_failure(fabric, "leaf2", "spine4", "leaf7", "core0")

    def test_a_path_that_updn_does_not_route_carries_nothing(self):
        with tree(4, "updn", roots="core") as fabric:
            post = Post(fabric)
            self.assertEqual(impact(fabric, "spine0", "spine3")["cut"], 0)
            fabric.power_off("spine0", "spine3")
            found = impact(fabric)
            self.assertEqual((found["unreachable"], found["disconnected"]), (32, 0))
            self.assertEqual(len(post.failing_pairs(32)), 32)


if __name__ == "__main__":
    unittest.main()
