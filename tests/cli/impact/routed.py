"""What the tests of `uhca impact` share."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from harness import Sandbox, until
from subnet import await_log, start_opensm


def impact(fabric: Sandbox, *parts: str) -> Any:
    return json.loads(fabric.uhca("impact", "--json", *parts))


class Routed(Sandbox):
    """A fabric under an OpenSM that the test can stop and watch."""

    def route(self, topology: str, engine: str, roots: str = "", first: str = "host0") -> None:
        """`roots` begins the name of each root switch, and OpenSM runs on `first`."""
        self.up("--topology", topology, sm="none")
        if roots:
            nodes = self.status()["nodes"]
            guids = [node["guid"] + "\n" for node in nodes if node["name"].startswith(roots)]
            (self.home / "roots").write_text("".join(guids))
            engine += " --root_guid_file roots"
        self.log = self.home / f"{first}.log"
        self.opensm = start_opensm(self, f"--routing_engine {engine}", first)
        await_log(self, "SUBNET UP", first)

    def engine(self) -> str:
        """OpenSM falls back to minhop if the engine that it was given refuses the fabric."""
        return str(re.findall(r"(\w+) tables configured", self.log.read_text())[-1])

    @contextmanager
    def rerouting(self) -> Iterator[None]:
        """Ends when OpenSM has finished one more sweep than before."""
        sweeps = self.log.read_text().count("SUBNET UP")
        yield
        until("OpenSM has rerouted", lambda: self.log.read_text().count("SUBNET UP") > sweeps)

    def power_off(self, *nodes: str) -> None:
        with self.rerouting():
            self.uhca("node", "off", *nodes)


@contextmanager
def tree(ports: int, engine: str, roots: str = "") -> Iterator[Routed]:
    with Routed() as fabric:
        fabric.route(f"fat-tree:{ports},3", engine, roots)
        assert fabric.engine() == engine.split()[0]
        yield fabric
