"""Types the commands of the README and of two pages, and compares the README's picture."""

import os
import re
import shlex
import unittest
from xml.etree import ElementTree

from empty_network import enter_empty_network
from harness import BUILD, SOURCE, built
from pages import Reader, Step, blocks, steps

README = (SOURCE / "README.md").read_text(encoding="utf-8")
# These two compile the project. clone_test.py runs the first, and the second runs this file.
FIRST_BLOCK = ["scripts/demo", "scripts/test"]


def drawn(path):
    """What the drawing says of each node and cable, without its geometry and its byte counts."""
    parts = []
    for group in ElementTree.parse(path).iterfind("./{*}g/{*}g"):
        labels = [label.text.strip() for label in group.iterfind("{*}text")]
        outline = group.find("{*}path")
        looks = [outline.get(name) for name in ("fill", "stroke", "stroke-dasharray")]
        words = sorted(label for label in labels if not re.fullmatch(r"[\d.]+ \w*B", label))
        parts.append((group.findtext("{*}title"), looks, words))
    return sorted(parts)


class Examples(Reader):
    def provide(self, name, *words):
        """Makes a program that the reader is supposed to have."""
        program = self.home / name
        program.write_text(f"#!/bin/sh\nexec {shlex.join(map(str, words))}\n")
        program.chmod(0o755)

    def for_this_machine(self, step):
        if step.words == "uhca doctor":  # It gives 1 where there is no card.
            return Step("uhca doctor || test $? = 1")
        # The reader's client has its own wr_id, pid and source.
        return step._replace(shown=re.sub(r"(?<=wr_id )\d+|(?<=\(host0\[).*", "\u2026", step.shown))

    def test_the_readme(self):
        first, *others = blocks(README)
        self.assertEqual([step.words for step in steps(first)], FIRST_BLOCK)
        for script in FIRST_BLOCK:
            self.assertTrue(os.access(SOURCE / script, os.X_OK), script)

        (self.home / "build").symlink_to(BUILD)
        (self.home / "program").symlink_to(built("mpi_check"))
        self.provide("client", built("misuser"), "changed-rc", "wrong")
        for block in others:
            self.follow(map(self.for_this_machine, steps(block)))

        picture = drawn(SOURCE / re.search(r'<img src="(.*?)"', README)[1])
        self.assertTrue(picture)
        self.assertEqual(drawn(self.home / "fabric.svg"), picture, "copy a new fabric.svg to docs/")

    def test_the_page_for_testers(self):
        *examples, job = blocks((SOURCE / "docs/programs.md").read_text(encoding="utf-8"))
        self.provide("client", built("misuser"), "changed-rc", "cured")
        (self.home / "Makefile").write_text("check:\n\t./client\n")
        self.put_uhca_on_path()
        for block in examples:
            self.follow(steps(block))

        # The job's first step installs the package, which install_test.py covers.
        _, check = re.findall(r"- run: (.*)", job.text)
        self.follow([Step(check)])
        self.provide("client", built("misuser"), "changed-rc", "wrong")
        self.assertEqual(self.type(check)[0], 66)

    def test_the_ways_to_break_a_fabric(self):
        page = (SOURCE / "docs/fabric.md").read_text(encoding="utf-8")
        self.put_uhca_on_path()
        for block in blocks(page.partition("## Captures")[0]):  # The quick tests lack tshark.
            self.follow(steps(block))

    def test_an_unknown_block_fails(self):
        unknown = ("```yaml\nrun: ls\n```\n", "```\nls\n```\n", "```console\nls\n```\n")
        for page in (*unknown, "Type:\n\n    ls\n", "~~~sh\nls\n~~~\n", "```sh\nls\n"):
            with self.subTest(page), self.assertRaises(ValueError):
                steps(*blocks(page))

    def test_a_failing_command_fails(self):
        with self.assertRaisesRegex(AssertionError, "false gave 1"):
            self.follow(steps(*blocks("```sh\nfalse\ntrue\n```\n")))


if __name__ == "__main__":
    enter_empty_network()
    unittest.main()
