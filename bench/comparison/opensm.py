"""Timing one sweep of stock OpenSM."""

import subprocess
import tempfile
import time
from pathlib import Path

from .programs import Environment

DEADLINE = 1800


def time_opensm(environment: Environment) -> float:
    with tempfile.TemporaryDirectory() as home:
        environment = environment | {"OSM_TMP_DIR": home, "OSM_CACHE_DIR": home}
        command = ["opensm", "-o", "-F", "/dev/null", "-f", f"{home}/log"]
        start = time.monotonic()
        subprocess.run(
            command, env=environment, cwd=home, capture_output=True, timeout=DEADLINE, check=True
        )
        seconds = time.monotonic() - start
        if "SUBNET UP" not in Path(home, "log").read_text():
            raise RuntimeError("OpenSM ended without bringing the subnet up")
        return seconds
