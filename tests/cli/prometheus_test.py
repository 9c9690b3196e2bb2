"""Debian's promtool judges `uhca status --prometheus`, and its node_exporter reads a node."""

import http.client
import re
import subprocess
import unittest
from pathlib import Path

from empty_network import enter_empty_network
from harness import PATIENCE, SOURCE, Case, find, free_port, is_listening, until

PROGRAMS = {"promtool": "prometheus", "prometheus-node-exporter": "prometheus-node-exporter"}
PATHS = {}


def setUpModule():
    for program, package in PROGRAMS.items():
        prefix = subprocess.check_output([SOURCE / "scripts/debian-prefix", package], text=True)
        PATHS[program] = Path(prefix.rstrip("\n"), "usr/bin", program)
    enter_empty_network()


def value_of(series, metrics):
    return float(find(rf"^{series} (\S+)$", metrics))


class OwnMetrics(Case):
    def metrics(self, *names):
        text = self.uhca("status", "--prometheus", *names)
        checker = self.start(PATHS["promtool"], "check", "metrics")
        self.assertEqual((checker.communicate(text, PATIENCE)[0], checker.returncode), ("", 0))
        series = [line.rpartition(" ")[0] for line in text.split("\n")[:-1] if line[0] != "#"]
        self.assertEqual(len(series), len(set(series)))
        return text

    def test_values(self):
        self.up("--topology", "fat-tree:4,2", sm="opensm")
        self.assertEqual(self.pair()[0].complete("write"), "success")
        self.uhca("link", "up", "host6", "--rate", "1xQDR")
        self.uhca("node", "set", "host7:1", "symbol_error=5", "port_xmit_wait=9")
        self.uhca("node", "off", "spine1")
        text = self.metrics()
        for series, value in {
            'port_errors_total{node="host7",.*counter="symbol_error"}': 5,
            'port_errors_total{node="host5",.*counter="symbol_error"}': 0,
            'port_xmit_wait_total{node="host7",.*}': 9,
            'port_rate_bytes_per_second{node="host6",.*}': 1.25e9,
            'port_best_rate_bytes_per_second{node="host6",.*}': 12.5e9,
            'port_active{node="spine1",.*}': 0,
            'port_info{node="host7",.*peer="leaf3",.*peer_port="2"}': 1,
            'node_powered{node="spine1",.*}': 0,
            'node_powered{node="spine0",.*}': 1,
            'problems{kind="switch_off"}': 1,
            'problems{kind="fault"}': 0,
            'subnet_manager_masters{kind="opensm",node="host0",.*}': 1,
            'device_healthy{node="host1",.*device="uhca0"}': 1,
        }.items():
            self.assertEqual(value_of(f"uhca_{series}", text), value, series)
        self.assertGreater(
            value_of('uhca_port_received_bytes_total{node="host1".*}', text), 1 << 18
        )
        self.assertEqual(
            set(re.findall(r'{node="(\w+)"', self.metrics("leaf[01]"))), {"leaf0", "leaf1"}
        )

    def test_any_names_give_valid_and_distinct_series(self):
        names = [b"twin", b"twin", b"back\\slash\\", b"\xff", b"\xfe", b"{a=1},#"]
        lines = [b'Switch 8 "switch"']
        lines += [b'[%d] "H-%016x"[1]' % (port, port) for port in range(1, len(names) + 1)]
        lines += [b'\nCa 1 "H-%016x" # "%s"' % each for each in enumerate(names, 1)]
        (self.home / "names.net").write_bytes(b"\n".join(lines) + b"\n")
        self.up("--topology", "names.net")
        self.uhca("node", "set", "switch", 'description=a "b"\nc')
        text = self.metrics()
        self.assertIn(r'description="a \"b\"\nc"', text)
        self.assertIn(r'node="back\\slash\\"', text)
        for name in ("twin", "\ufffd"):
            self.assertEqual(text.count(f'uhca_node_powered{{node="{name}",'), 2)


class NodeExporter(Case):
    def setUp(self):
        super().setUp()
        self.port = free_port()
        program = self.copy(PATHS["prometheus-node-exporter"], "exporter")
        self.exporter = (
            program,
            f"--web.listen-address=127.0.0.1:{self.port}",
            "--log.level=error",
            "--collector.disable-defaults",
            "--collector.infiniband",
            "--collector.netclass",
        )

    def serve_metrics(self, *words):
        process = self.start(*words)
        until("it listens", lambda: is_listening(self.port) or process.poll() is not None)
        return process

    def scrape(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        self.addCleanup(connection.close)
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()

    def counter(self, name):
        return value_of(f'node_infiniband_{name}{{device="uhca0",port="1"}}', self.scrape())

    def check_scrapes(self):
        for count in (5, 77):
            self.uhca("node", "set", "host1:1", f"symbol_error={count}")
            self.assertEqual(self.counter("symbol_error_total"), count)
        sender, _ = self.pair()
        for writes in (1, 2):
            self.assertEqual(sender.complete("write"), "success")
            self.assertEqual(self.counter("port_data_received_bytes_total") // (1 << 18), writes)
        self.uhca("link", "down", "host1")
        self.assertEqual((self.counter("state_id"), self.counter("link_downed_total")), (1, 1))

    def check_under_run(self):
        self.up()
        classes = self.succeed("ls", "/sys/class")
        self.serve_metrics(self.command, "run", "--node", "host1", "--", *self.exporter)
        self.check_scrapes()
        self.assertIn('node_network_mtu_bytes{device="lo"}', self.scrape())
        self.assertEqual(self.succeed("ls", "/sys/class"), classes)

    def check_pointed_at_the_tree(self):
        self.up()
        path = self.uhca("env", "--node", "host1", "--sysfs").rstrip("\n")
        self.serve_metrics(*self.exporter, f"--path.sysfs={path}")
        self.check_scrapes()

    def test_under_run(self):
        self.check_under_run()

    def test_under_run_as_an_ordinary_user(self):
        self.become_ordinary()
        self.check_under_run()

    def test_pointed_at_the_tree(self):
        self.check_pointed_at_the_tree()

    def test_pointed_at_the_tree_as_an_ordinary_user(self):
        self.become_ordinary()
        self.check_pointed_at_the_tree()

    def test_behind_a_wrapper(self):
        self.become_ordinary()
        self.up()
        self.serve_metrics(self.command, "run", "--sysfs", "--", "env", *self.exporter)
        self.assertEqual(self.counter("state_id"), 4)

    def test_where_namespaces_are_forbidden(self):
        self.up()
        run = (self.program("confine"), "container", self.command, "run")
        cure = f"forbidden here.*point the program at {self.directory}/node0/sys "
        status, output, errors = self.attempt(*run, "--", self.exporter[0], "--version")
        self.assertEqual(status, 0)
        self.assertIn("node_exporter, version", output + errors)
        self.assertRegex(errors, f"will see no device: .*{cure}")
        status, _, errors = self.attempt(*run, "--sysfs", "--", "true")
        self.assertEqual(status, 125)
        self.assertRegex(errors, cure)

    def test_other_go_programs_get_no_namespace(self):
        self.up()
        run = (self.program("confine"), "container", self.command, "run")
        errors = self.attempt(*run, "--", PATHS["promtool"], "--version")[2]
        self.assertNotIn("uhca:", errors)


if __name__ == "__main__":
    unittest.main()
