"""Checks that the links, files, commands and options that the README and the docs name exist."""

import re
import unittest

from harness import SOURCE, Case
from pages import prose

README = SOURCE / "README.md"
PAGES = {page: page.read_text(encoding="utf-8") for page in (README, *SOURCE.glob("docs/*.md"))}


def anchors(text):
    """GitHub makes these of the headings, and numbers those that repeat."""
    names = []
    for heading in re.findall(r"(?m)^#+ (.*)", prose(text)):
        name = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        yield f"{name}-{names.count(name)}" if name in names else name
        names.append(name)


def links(page):
    """Yields the file and the anchor of each link that stays in the project."""
    for link in re.findall(r'(?:\]\(|src=")([^)"]*)', prose(PAGES[page])):
        if "://" not in link:
            file, _, anchor = link.partition("#")
            yield (page.parent / file).resolve() if file else page, anchor


class Links(unittest.TestCase):
    def test_every_link_and_anchor_resolves(self):
        for page in PAGES:
            for file, anchor in links(page):
                with self.subTest(page=page.name, file=file.name):
                    self.assertTrue(file.exists())
                    # Only docs/ is installed, so its pages link to nothing outside it.
                    self.assertTrue(file.is_relative_to(page.parent))
                    if anchor:
                        self.assertIn(anchor, list(anchors(PAGES[file])))

    def test_the_readme_leads_to_every_page(self):
        self.assertEqual(set(PAGES) - {README} - {file for file, _ in links(README)}, set())

    def test_every_source_file_that_is_named_exists(self):
        folders = [path.parent.name for path in SOURCE.glob("*/meson.build")] + ["scripts"]
        for page, text in PAGES.items():
            for path in re.findall(rf"`((?:{'|'.join(folders)})/[\w./-]*)[` ]", text):
                with self.subTest(page=page.name, path=path):
                    self.assertTrue((SOURCE / path).exists())


class Options(Case):
    def setUp(self):
        super().setUp()
        commands = re.findall(r"(?m)^  (\w+)  ", self.uhca("--help"))
        self.options = {
            command: set(re.findall(r"(?m)^  (?:-\w,)?(--[\w-]+)", self.uhca(command, "--help")))
            for command in commands
        }

    def test_every_option_in_an_example_exists(self):
        for page, text in PAGES.items():
            for command, words in re.findall(r"\buhca (\w+)(.*?)(?: -- |[`|#;&]|$)", text, re.M):
                if command in self.options:
                    with self.subTest(page=page.name, example=f"uhca {command}{words}"):
                        used = set(re.findall(r"(?<!\S)--\w[\w-]*", words))
                        self.assertEqual(used - self.options[command], set())

    def test_every_command_and_option_is_described(self):
        described = set(re.findall(r"--\w[\w-]*", "\n".join(PAGES.values())))
        for command, options in self.options.items():
            with self.subTest(command):
                self.assertRegex(PAGES[SOURCE / "docs/cli.md"], rf"`(uhca )?{command}`")
                self.assertEqual(options - described, set())


if __name__ == "__main__":
    unittest.main()
