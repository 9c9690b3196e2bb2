"""Tests bench/compare's rule, table and files on made-up figures. Nothing here is timed."""

import contextlib
import io
import json
import random
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from harness import BUILD, PATIENCE, SOURCE

sys.path.insert(0, str(SOURCE / "bench"))

from comparison import against, driver, ratios, report  # noqa: E402
from comparison.cases import Case  # noqa: E402
from comparison.regression import Verdict, fewest_rounds, judge  # noqa: E402
from comparison.table import table_for  # noqa: E402

PERFTEST = {
    "ib_write_lat 8 B": "<= 1.4",
    "ib_send_lat 8 B": "<= 0.9",
    "ib_write_bw 8 B": ">= 0.6",
    "ib_send_bw 8 B": ">= 1.3",
    "ib_write_bw 65536 B": ">= 0.9",
    "ib_send_bw 65536 B": ">= 3.0",
}
TARGETS = {
    **{
        f"{name}, {api}": aim
        for name, aim in PERFTEST.items()
        for api in ("ibv_wr_*", "ibv_post_send")
    },
    "UCX rc_verbs tag_lat 8 B": "<= 1.8",
    "UCX rc_verbs tag_lat 1 KiB": "<= 1.2",
    "UCX rc_verbs tag_bw 1 KiB": ">= 0.6",
    "UCX rc_verbs tag_bw 1 MiB": ">= 0.9",
    "UD SEND 8 B, received": ">= 0.7",
    "atomics: ib_atomic_bw": ">= 0.7",
    "multicast 8 B, received": ">= 0.3",
    "events: ib_send_lat -e 8 B": "<= 1.5",
    "cable: latency, 8 B": "<= 8.0",
    "cable: bandwidth, 64 KiB": ">= 0.7",
    "subnet: OpenSM on 648 hosts": "<= 0.8",
    "subnet: OpenSM on 11,664 hosts": "<= 0.8",
    "driver: post_send, threaded": "<= 0.65",
    "driver: poll_cq, a receive, thread domain": "<= 0.65",
    "floor: ib_write_bw 8 B, ibv_wr_*": "",
    "loopback: RC WRITE 8 B": "",
}


def rounds_of(seed, change, scatter, count=20):
    """New and old figures, on a machine whose speed changes fourfold between rounds."""
    rng = random.Random(seed)
    speeds = [rng.choice((1, 4)) for _ in range(count)]
    return [
        [factor * speed * rng.lognormvariate(0, scatter) for speed in speeds]
        for factor in (change, 1)
    ]


def giving(*values):
    return iter(values).__next__


def broken():
    raise RuntimeError("no such device\nand more")


class Rule(unittest.TestCase):
    def test_a_change_is_seen_whichever_way_is_better(self):
        for change, lower_is_better, verdict in [
            (1.05, True, Verdict.REGRESSED),
            (1.05, False, Verdict.IMPROVED),
            (0.95, True, Verdict.IMPROVED),
            (0.95, False, Verdict.REGRESSED),
        ]:
            self.assertEqual(judge(*rounds_of(1, change, 0.01), lower_is_better, 100), verdict)

    def test_scatter_is_seldom_a_regression_in_any_row_of_a_run(self):
        rows, runs = 20, 100
        verdicts = [judge(*rounds_of(seed, 1, 0.2), True, rows) for seed in range(rows * runs)]
        self.assertLessEqual(verdicts.count(Verdict.REGRESSED), 0.05 * runs)

    def test_wild_rounds_neither_hide_a_regression_nor_make_one(self):
        self.assertEqual(judge([1.1] * 18 + [0.2] * 2, [1] * 20, True), Verdict.REGRESSED)
        self.assertEqual(judge([1.0] * 18 + [9.0] * 2, [1] * 20, True), Verdict.SAME)

    def test_a_steady_but_tiny_change_does_not_count(self):
        self.assertEqual(judge([1.02] * 20, [1] * 20, True), Verdict.SAME)

    def test_too_few_rounds_prove_nothing_unless_the_figure_is_exact(self):
        enough = fewest_rounds(6)
        self.assertEqual(judge([2] * enough, [1] * enough, True, 6), Verdict.REGRESSED)
        self.assertEqual(judge([2] * (enough - 1), [1] * (enough - 1), True, 6), Verdict.UNSURE)
        self.assertEqual(judge([110], [100], True, 6, exact=True), Verdict.REGRESSED)


class Rows(unittest.TestCase):
    def setUp(self):
        self.table = self.enterContext(table_for(BUILD, BUILD / "bench"))

    def test_each_row_has_its_target(self):
        aims = {row.name: row.aim() for row in self.table.rows}
        self.assertEqual(len(aims), len(self.table.rows), "two rows have one name")
        self.assertEqual({name: aims.get(name) for name in TARGETS}, TARGETS)

    def test_several_texts_pick_rows(self):
        names = [
            row.name for row in self.table.chosen(["multicast", "driver: post_recv, threaded"])
        ]
        self.assertEqual(names, ["multicast 8 B, received", "driver: post_recv, threaded"])
        with self.assertRaisesRegex(RuntimeError, "no row has 'nonsense'"):
            self.table.chosen(["multicast", "nonsense"])

    def test_the_drivers_rows_are_calls_that_the_counter_names(self):
        counter = (SOURCE / "bench/driver_cost.cpp").read_text()
        self.assertEqual([call for call in driver.CALLS if f'"{call}"' not in counter], [])


class Reports(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.printed = self.enterContext(contextlib.redirect_stdout(io.StringIO()))
        self.enterContext(contextlib.redirect_stderr(io.StringIO()))

    def made_up_rows(self):
        cases = [
            Case("quick", giving(1, 9, 2), "peer", giving(4, 4, 1), True, 0.6),
            Case("broken", broken, "peer", giving(1, 1, 1), True, 1.0),
            Case("slow", giving(1), "peer", giving(2), False, 0.7, most_rounds=1),
            Case("alone", giving(5, 6, 7), "", None, True, None, "ns"),
        ]
        return ratios.compare(cases, 3)

    def test_the_json_has_ratios_of_medians_and_a_failure_loses_no_other_row(self):
        path = self.folder / "new/compare.json"
        report.write_json({"ratios": [row.as_json() for row in self.made_up_rows()]}, path)
        rows = json.loads(path.read_text())["ratios"]
        self.assertEqual(
            [(row["ours"], row["ratio"], row["met"], bool(row["error"])) for row in rows],
            [
                (2, 0.5, True, False),
                (None, None, None, True),
                (1, 0.5, False, False),
                (6, None, None, False),
            ],
        )
        self.assertRegex(self.printed.getvalue(), r"broken +FAILED: no such device\nslow .*MISSED")

    def test_a_row_takes_turns_with_its_peer_alone(self):
        order = []
        a, b, c, first, second = (lambda name=name: order.append(name) or 1 for name in "abcPQ")
        rows = [("a", a, first), ("b", b, second), ("c", c, first)]
        ratios.compare([Case(name, ours, "", peer, True, None) for name, ours, peer in rows], 2)
        self.assertEqual("".join(order), "aPccPa" + "bQQb")

    def test_the_plot_names_each_ratio(self):
        report.plot_ratios(self.made_up_rows(), self.folder / "ratios.svg")
        picture = (self.folder / "ratios.svg").read_text()
        for text in ("quick", "broken (failed)", "slow", "at most", "missed"):
            self.assertIn(text, picture)

    def test_two_builds_take_turns_to_go_first(self):
        order = []

        def build(name, figure):
            return [
                Case("row", lambda: order.append(name) or figure, "peer", broken, True, None),
                Case("other", broken if name == "old" else lambda: 1, "", None, True, None),
            ]

        changes = against.compare(build("new", 1.25), build("old", 1), 8)
        self.assertEqual(order, ["new", "old", "old", "new"] * 4)
        self.assertEqual(
            [(row["ratio"], row["verdict"]) for row in (each.as_json() for each in changes)],
            [(1.25, "regressed"), (None, "failed")],
        )


class Command(unittest.TestCase):
    def test_a_bad_commit_is_refused(self):
        command = [SOURCE / "bench/compare", "--build", BUILD, "--against", "no-such-commit"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        self.assertEqual((done.returncode, done.stdout), (1, ""))
        self.assertRegex(
            done.stderr, r"^compare: --against no-such-commit: .*neither a commit.*\n$"
        )


if __name__ == "__main__":
    unittest.main()
