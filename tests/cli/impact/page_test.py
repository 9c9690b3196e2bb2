"""Checks the examples, formulas and figures of docs/impact.md."""

import re
import shlex
import unittest

from harness import SOURCE, Case
from routed import impact, tree

PAGE = (SOURCE / "docs/impact.md").read_text(encoding="utf-8")
PORTS = (4, 6, 8)


def table(heading):
    """The rows of the table whose first column has this heading, by their first cells."""
    body = re.search(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", PAGE, re.M)[1]
    rows = [line.strip("| ").split(" | ") for line in body.replace("`", "").splitlines()]
    return {row[0]: row[1:] for row in rows}


def evaluate(formula, ports):
    python = re.sub(r"(?<=[\dhN*)])(?=[hN(])", "*", formula.replace("\u00b2", "**2"))
    return round(eval(python.replace("\u2212", "-"), {"h": ports // 2, "N": ports**3 // 4}), 2)


def tree_for(ports, title):
    return tree(ports, title.split()[0], roots="core" if "roots" in title else "")


class Page(Case):
    def figures(self, heading, ports):
        """One column of a table of formulas, each of which must give its figure."""
        column = {}
        for name, (formula, *figures) in table(heading).items():
            column[name] = evaluate(formula, ports)
            self.assertEqual(f"{column[name]:,g}", figures[PORTS.index(ports)], name)
        return column

    def test_the_examples(self):
        examples = re.findall(r"```sh\n(.*?)```\n\n```\n(.*?)```", PAGE, re.S)
        self.assertEqual(len(examples), 2)
        for script, printed in examples:
            command = f'uhca() {{ {shlex.quote(str(self.command))} "$@"; }}\n{script}'
            self.assertEqual(self.attempt("sh", "-ec", command)[:2], (0, printed))

    def test_every_part_of_a_tree_costs_what_its_formula_says(self):
        rows = {
            "leaf": "Leaf",
            "spine": "Spine",
            "core": "Core",
            "host:": "Host's cable",
            "leaf:": "Leaf's cable to a spine",
            "spine:": "Spine's cable to a core",
        }
        for ports in PORTS:
            disturbed = self.figures("Part", ports)
            with self.subTest(ports), tree(ports, "ftree") as fabric:
                ranking = impact(fabric)
                self.assertEqual(ranking["pairs"], disturbed["All pairs"])
                self.assertEqual((ranking["credit_loop"], ranking["unbalanced"]), ([], []))
                parts = ranking["switches"] + ranking["cables"]
                self.assertEqual(len(parts), 5 * ports**2 // 4 + 3 * ports**3 // 4)
                ranked = [(part["name"], part) for part in parts]
                names = ("leaf1", "spine2", "core3", "host4:1", f"leaf5:{ports}", f"spine6:{ports}")
                for name, cost in ranked + [(name, impact(fabric, name)) for name in names]:
                    kind = re.sub(r"\d", "", name)
                    pairs = disturbed[rows[kind]]
                    cut = pairs if kind in ("leaf", "host:") else 0
                    self.assertEqual((cost["disturbed"], cost["cut"]), (pairs, cut), name)

    def test_the_busiest_cable_carries_what_its_formula_says(self):
        for ports in PORTS:
            loads = self.figures("Failure", ports)
            with self.subTest(ports), tree(ports, "ftree") as fabric:
                for kind in ("Leaf", "Spine", "Core"):
                    found = impact(fabric, f"{kind.lower()}1")
                    self.assertEqual(found["busiest"]["routes"], loads["None"])
                    self.assertEqual(found["busiest_if_even"]["routes"], loads["None"])
                    self.assertEqual(found["busiest_if_even_after"]["routes"], loads[kind])

    def test_the_engines_compare_as_the_table_says(self):
        disturbed = self.figures("Part", 8)
        for title, row in table("Engine").items():
            after, engines = [], set()
            for part in ("spine0", "core0"):
                with tree_for(8, title) as fabric:
                    whole = impact(fabric)
                    fabric.power_off(part)
                    after.append(impact(fabric)["busiest"]["routes"])
                    engines.add(fabric.engine())
            costs = {"leaf": [], "spine": [], "core": []}
            for switch in whole["switches"]:
                costs[re.sub(r"\d", "", switch["name"])].append(switch["disturbed"])
            self.assertEqual(set(costs["leaf"]), {disturbed["Leaf"]})
            self.assertEqual(set(costs["spine"]), {disturbed["Spine"]})
            cores = [pairs for pairs in costs["core"] if pairs != 0]
            figures = [len(cores), max(cores), len(whole["unbalanced"]), whole["busiest"]["routes"]]
            self.assertEqual([*(f"{each:,}" for each in figures + after), *engines], row, title)

    def test_a_path_that_is_not_routed(self):
        for title, row in table("OpenSM").items():
            with self.subTest(title), tree_for(4, title) as fabric:
                self.assertEqual(impact(fabric, "spine0", "spine3")["cut"], 0)
                fabric.power_off("spine0", "spine3")
                found = impact(fabric)
                loop = "yes" if found["credit_loop"] else "no"
                self.assertEqual([fabric.engine(), str(found["unreachable"]), loop], row)

    def test_the_fields_of_the_json(self):
        self.up()
        for form, found in (("named", impact(self, "host0")), ("ranking", impact(self))):
            listed = [names for names, row in table("Field").items() if row[0] in (form, "both")]
            self.assertCountEqual(", ".join(listed).split(", "), found)


if __name__ == "__main__":
    unittest.main()
