"""Finding or making the build of another commit, without touching the checkout's files."""

import os
import sys
import tempfile
from pathlib import Path

from .programs import ROOT, SYSTEM, output_of

BUILD_DEADLINE = 3600


def commit_named(name: str) -> str:
    words = ["rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"]
    try:
        return output_of(["git", "-C", str(ROOT), *words], SYSTEM).strip()
    except (RuntimeError, FileNotFoundError):
        raise RuntimeError(
            f"--against {name}: that is neither a commit that git finds in {ROOT}, "
            "nor a build directory with uhca in it"
        ) from None


def find(name: str) -> Path | str:
    """A directory that is already a build, or else a commit's hash."""
    return Path(name).resolve() if Path(name, "uhca").is_file() else commit_named(name)


def build_of(commit: str, cache: Path) -> Path:
    """Builds the product alone. It goes on from whatever an earlier run left in the cache."""
    home = cache / commit
    source, build = home / "source", home / "build"
    if not source.exists():
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home) as stage:
            archive = f"{stage}/source.tar"
            output_of(
                ["git", "-C", str(ROOT), "archive", "--prefix=source/", "-o", archive, commit],
                SYSTEM,
            )
            output_of(["tar", "-xf", archive, "-C", stage], SYSTEM)
            Path(stage, "source").rename(source)
    if not (build / "build.ninja").exists():
        print(f"building {commit[:12]} in {build}", file=sys.stderr)
        output_of(["meson", "setup", "-Dtests=disabled", str(build), str(source)], SYSTEM)
    output_of(
        ["ninja", "-C", str(build), "-j", str(len(os.sched_getaffinity(0)))], SYSTEM, BUILD_DEADLINE
    )
    return build
