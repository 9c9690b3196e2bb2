"""Runs pyverbs' device-neutral tests, as Debian ships them, against a list of those that pass.

Usage: uhca run -- /usr/bin/python3 pyverbs_suite.py pyverbs-passing.txt [MORE-LISTS...]
Any failure or error fails the run, and so does a listed test that is skipped or missing.
With --only, no other tests run, and the lists may name a vendor's tests.
"""

import gc
import gzip
import importlib
import sys
import tempfile
import unittest
from pathlib import Path

SHIPPED = Path("/usr/share/doc/rdma-core/tests")
VENDOR_TESTS = ("test_mlx5", "test_efa", "test_cuda")
# uhca has no work queues, and this test takes their EOPNOTSUPP for an error.
UNSUPPORTED_TESTS = ("test_rss_traffic",)


class Passes(unittest.TextTestResult):
    passed: set[str] = set()

    def addSuccess(self, test: unittest.TestCase) -> None:  # noqa: N802
        super().addSuccess(test)
        self.passed.add(test.id().removeprefix("tests."))


def unpack(package: Path, left_out: tuple[str, ...]) -> None:
    package.mkdir()
    for shipped in SHIPPED.glob("*.py*"):
        if shipped.name.startswith(left_out):
            continue
        text = shipped.read_bytes()
        plain = gzip.decompress(text) if shipped.suffix == ".gz" else text
        (package / shipped.name.removesuffix(".gz")).write_bytes(plain)


def main() -> int:
    only = "--only" in sys.argv
    lists = [Path(word) for word in sys.argv[1:] if word != "--only"]
    expected = {name for path in lists for name in path.read_text().split()}
    del sys.argv[1:]
    with tempfile.TemporaryDirectory() as directory:
        unpack(Path(directory) / "tests", () if only else VENDOR_TESTS + UNSUPPORTED_TESTS)
        sys.path[:0] = [directory, f"{directory}/tests"]
        importlib.import_module("args_parser").parser.parse_args()
        # Unlike Linux, uhca gives raw packet QPs to any user.
        importlib.import_module("tests.utils").is_root = lambda: True
        if only:
            suite = unittest.defaultTestLoader.loadTestsFromNames(sorted(expected))
        else:
            suite = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module("tests"))
        # A context knows its CQs by weak references, which Python clears before it frees a cycle.
        # pyverbs would then destroy a CQ after its context, so no cycle may be collected.
        gc.disable()
        result = unittest.TextTestRunner(verbosity=2, resultclass=Passes).run(suite)
        gc.freeze()
    for name in sorted(expected - Passes.passed):
        print("no longer passes:", name)
    for name in sorted(Passes.passed - expected):
        print("passes, and is not in the list:", name)
    print(len(Passes.passed), "passed")
    return 0 if result.wasSuccessful() and expected <= Passes.passed else 1


if __name__ == "__main__":
    sys.exit(main())
