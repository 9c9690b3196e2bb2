"""Checks that the folders are the layers: every include points down one table."""

import os
import re
import tempfile
import unittest
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

# Every folder of the product, from the top. A file may include from its own folder and from those
# that come later, reading left to right and then down.
LAYERS = """
    provider  provider/direct  provider/ops  provider/inspection  provider/abi
    shim/sockets  shim/mappings  shim
    cli/vm  cli/mpi  cli/hardware  cli/health  cli/impact  cli/report  cli/run  cli
    daemon  daemon/netlink  daemon/status  daemon/fabric
        daemon/storage  daemon/srp  daemon/scsi
        daemon/uverbs  daemon/umad  daemon/rdma_cm
        daemon/netdev  daemon/ipoib  daemon/ethernet  daemon/netns
        daemon/sysfs  daemon/ip  daemon/server

    model/backend
    model/pci
    model/card  model/card/firmware  model/card/adapter  model/card/nic
    model/strict
    model/transport/privileged  model/transport  model/transport/rings
    model/memory/program  model/memory
    model/network/dpdk  model/network/remote  model/network  model/network/agents
        model/network/switching  model/network/links  model/network/topology
    model/shared

    software
    ipc/client  ipc
    device
    mad  mad/sweep  mad/cm  mad/sa  mad/qps  mad/port  mad/rmpp
    verbs/keys  verbs/queues  verbs  verbs/datapath
    hw/control  hw/vfio  hw/trace  hw  hw/layout
    ib
    base
""".split()

# The model is a device. Of the driver it knows the layouts and the Bus, with the doorbells and
# barriers that the Bus is made of. Its back end also implements the interface in software/, and
# that interface is all that the rest of the product may include, so that it builds with no model/.
MODEL_MAY_INCLUDE = (
    "model/",
    "hw/layout/",
    "hw/bus.h",
    "hw/doorbell.h",
    "hw/inspector.h",
    "hw/barrier.h",
    "ib/",
    "base/",
)
BACKEND_MAY_INCLUDE = (*MODEL_MAY_INCLUDE, "software/")

# These judge the product from outside, so they may include any of it.
NOT_LAYERED = ("tests", "bench")

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


@dataclass(frozen=True)
class Include:
    file: PurePosixPath
    line: int
    header: PurePosixPath

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.header}"


def list_files(root: Path) -> Iterator[PurePosixPath]:
    """Leaves out build trees, caches and hidden folders."""
    for folder, subfolders, names in os.walk(root):
        ignored = (".", "__", "build") if Path(folder) == root else (".", "__")
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(ignored))
        if "meson-private" in subfolders:
            subfolders.clear()
        else:
            yield from (PurePosixPath(folder, name).relative_to(root) for name in sorted(names))


def read_includes(root: Path, file: PurePosixPath) -> Iterator[Include]:
    """Finds each header as the compiler would, beside the file or from the root."""
    for number, line in enumerate((root / file).read_text().splitlines(), 1):
        if match := INCLUDE.match(line):
            places = (os.path.normpath(file.parent / match[1]), os.path.normpath(match[1]))
            if header := next((place for place in places if (root / place).is_file()), None):
                yield Include(file, number, PurePosixPath(header))


def siblings(include: Include) -> tuple[PurePosixPath, ...]:
    """The two parts of one folder that an include joins.

    They are two files, or else two sub-folders, where the folder's own files count as one more.
    """
    ends = (include.file, include.header)
    if include.file.parent == include.header.parent:
        return ends
    depth = len(os.path.commonprefix([end.parent.parts for end in ends]))
    return tuple(PurePosixPath(*(*end.parent.parts, "*")[: depth + 1]) for end in ends)


def find_cycles(includes: list[Include]) -> Iterator[str]:
    needs: dict[PurePosixPath, set[PurePosixPath]] = defaultdict(set)
    for user, used in map(siblings, includes):
        needs[user].add(used)
    for include in includes:
        user, used = siblings(include)
        reached, fresh = set(), {used}
        while fresh:
            reached |= fresh
            fresh = set().union(*(needs[part] for part in fresh)) - reached
        if user in reached:
            yield f"{include} is on a cycle: {used} leads back to {user}"


def points_up(include: Include, layers: list[str]) -> bool:
    user, used = str(include.file.parent), str(include.header.parent)
    return user in layers and used in layers[: layers.index(user)]


def check_include(include: Include, layers: list[str]) -> Iterator[str]:
    user, used = str(include.file.parent), str(include.header.parent)
    header = str(include.header)
    if include.header.parts[0] in NOT_LAYERED:
        yield f"{include} is no part of the product"
    elif points_up(include, layers):
        yield f"{include} points up: {used} is above {user}"
    if include.file.parts[0] == "model":
        if not header.startswith(
            BACKEND_MAY_INCLUDE if user == "model/backend" else MODEL_MAY_INCLUDE
        ):
            yield f"{include} is the driver's logic, which the model may not use"
    elif header.startswith("model/"):
        yield f"{include} is inside the model: go through software/"


def check_names(files: list[PurePosixPath]) -> Iterator[str]:
    first_named: dict[str, PurePosixPath] = {}
    for folder in sorted({f for file in files if file.parts[0] != "tests" for f in file.parents}):
        if (first := first_named.setdefault(folder.name, folder)) != folder:
            yield f"{folder} has the same name as {first}"


def check_tree(root: Path, layers: list[str]) -> list[str]:
    """Returns a line for each breach of the rules."""
    files = list(list_files(root))
    sources = [f for f in files if f.suffix in (".h", ".cpp") and f.parts[0] not in NOT_LAYERED]
    includes = [include for file in sources for include in read_includes(root, file)]
    folders = {str(file.parent) for file in sources}
    return [
        *(f"{folder} is missing from the table" for folder in sorted(folders - set(layers))),
        *(f"{folder} is in the table, but has no source" for folder in set(layers) - folders),
        *check_names(files),
        *(breach for include in includes for breach in check_include(include, layers)),
        # An include that points up takes the blame for the whole of its cycle.
        *find_cycles([include for include in includes if not points_up(include, layers)]),
    ]


class Source(unittest.TestCase):
    def test_the_folders_are_the_layers(self):
        breaches = check_tree(Path(__file__).resolve().parents[1], LAYERS)
        if breaches:
            self.fail("\n" + "\n".join(breaches))


class MadeUpTrees(unittest.TestCase):
    """Each rule is broken once, to prove that the check sees it."""

    def check(self, layers, files):
        """`files` gives each file's includes. Every layer has a file x.h besides."""
        with tempfile.TemporaryDirectory() as root:
            for name, headers in ({f"{layer}/x.h": "" for layer in layers.split()} | files).items():
                path = Path(root, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text("\n" + "".join(f"#include {h}\n" for h in headers.split()))
            return check_tree(Path(root), layers.split())

    def test_a_sound_tree_passes(self):
        files = {
            "cli/a.cpp": '"cli/x.h" "software/x.h" <vector> "base/x.h"',
            "model/backend/a.cpp": '"model/card/x.h" "software/x.h" "hw/bus.h" "hw/layout/x.h"',
            "hw/bus.h": '"hw/layout/x.h"',
            "tests/hw/a.cpp": '"model/card/x.h" "cli/x.h"',
            "build/cli/a.cpp": "",
        }
        layers = "cli model/backend model/card software hw hw/layout base"
        self.assertEqual(self.check(layers, files), [])

    def test_an_include_that_points_up_however_it_is_spelt(self):
        for header in ('"top/x.h"', "<top/x.h>", '"../top/x.h"'):
            self.assertEqual(
                self.check("top low", {"low/a.cpp": f"<array> {header}"}),
                ["low/a.cpp:3: top/x.h points up: top is above low"],
            )

    def test_a_cycle_between_a_folder_and_its_sub_folder(self):
        self.assertEqual(
            self.check("a a/b", {"a/f.cpp": '"a/b/x.h"', "a/b/g.cpp": '"a/x.h"'}),
            ["a/b/g.cpp:2: a/x.h points up: a is above a/b"],
        )

    def test_a_cycle_that_the_order_of_the_table_would_allow(self):
        self.assertEqual(
            self.check("a/b c a/d", {"a/b/f.cpp": '"c/x.h"', "c/g.cpp": '"a/d/x.h"'}),
            [
                "a/b/f.cpp:2: c/x.h is on a cycle: c leads back to a",
                "c/g.cpp:2: a/d/x.h is on a cycle: a leads back to c",
            ],
        )

    def test_a_cycle_between_sub_folders_that_the_table_would_allow(self):
        files = {"a/b/c/f.cpp": '"a/x.h"', "a/g.cpp": '"a/b/x.h"'}
        self.assertIn(
            "a/g.cpp:2: a/b/x.h is on a cycle: a/b leads back to a/*",
            self.check("a/b/c a a/b", files),
        )

    def test_a_cycle_of_three_headers_in_one_folder(self):
        breaches = self.check("a", {"a/f.h": '"a/g.h"', "a/g.h": '"a/h.h"', "a/h.h": '"a/f.h"'})
        self.assertEqual(len(breaches), 3)
        self.assertIn("a/h.h:2: a/f.h is on a cycle: a/f.h leads back to a/h.h", breaches)

    def test_reaching_into_the_model(self):
        for folder in ("model/card", "model/backend"):
            self.assertEqual(
                self.check(f"cli {folder}", {"cli/a.cpp": f'"{folder}/x.h"'}),
                [f"cli/a.cpp:2: {folder}/x.h is inside the model: go through software/"],
            )

    def test_the_model_using_the_driver(self):
        for folder in ("verbs", "hw", "hw/control", "software"):
            self.assertEqual(
                self.check(f"model {folder}", {"model/a.cpp": f'"{folder}/x.h"'}),
                [f"model/a.cpp:2: {folder}/x.h is the driver's logic, which the model may not use"],
            )

    def test_the_product_using_a_test(self):
        self.assertEqual(
            self.check("a", {"a/f.cpp": '"tests/g.h"', "tests/g.h": ""}),
            ["a/f.cpp:2: tests/g.h is no part of the product"],
        )

    def test_a_folder_that_the_table_lacks(self):
        self.assertEqual(self.check("a", {"a/b/f.cpp": ""}), ["a/b is missing from the table"])

    def test_a_folder_that_only_the_table_has(self):
        with tempfile.TemporaryDirectory() as root:
            self.assertEqual(
                check_tree(Path(root), ["a"]), ["a is in the table, but has no source"]
            )

    def test_two_folders_of_one_name(self):
        self.assertEqual(
            self.check("a/wire", {"scripts/wire/run": "", "tests/wire/f.cpp": ""}),
            ["scripts/wire has the same name as a/wire"],
        )


if __name__ == "__main__":
    unittest.main()
