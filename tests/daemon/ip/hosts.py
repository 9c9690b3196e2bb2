"""What the tests of IP between hosts share. They run as an ordinary user, in an empty network."""

import json
from pathlib import Path
from typing import Any

from harness import Case, Process, await_line, finish, until

TWO_RAILS = """
    Switch 8 "edge"
    [1] "host0"[1]
    [2] "host0"[2]
    [3] "host1"[1]
    [4] "host1"[2]
    [5] "host2"[1]

    Hca 2 "host0"
    Hca 2 "host1"
    Hca 1 "host2"
"""


class Hosts(Case):
    is_ordinary = True

    def setUp(self) -> None:
        super().setUp()
        if self.is_ordinary:
            self.become_ordinary()
        self.sockets = f"python3 {self.copy(Path(__file__).with_name('sockets.py'), 'sockets.py')}"

    def write(self, name: str, text: str) -> str:
        (self.home / name).write_text(text)
        return name

    def listen(self, node: str, role: str = "serve") -> Process:
        server = self.start_on(node, f"{self.sockets} {role}")
        await_line(server, "ready")
        return server

    def ask(self, node: str, host: str, size: int = 1) -> str:
        """Returns the name of the host that answered, or else the error's."""
        return self.on(node, f"{self.sockets} ask {host} {size}", None).strip()

    def answers_ping(self, node: str, host: str, wait: float = 10) -> bool:
        return " 1 received" in self.on(node, f"ping -n -c 1 -W {wait} {host}", None)

    def await_ping(self, node: str, host: str) -> None:
        until(f"{host} answers {node}", lambda: self.answers_ping(node, host, wait=1))

    def rdma_server(self, node: str, options: str = "") -> Process:
        """Returns an rping server once it listens."""
        server = self.start_on(node, f"rping -s -V -C 3 {options}")
        listeners = "rdma resource show cm_id"
        until("it listens", lambda: "LISTEN" in self.on(node, listeners))
        return server

    def rping(self, node: str, host: str, server: Process, *options: str) -> None:
        output = finish(self.start_on(node, f"rping -c -V -v -C 3 -a {host}", *options))
        self.assertIn("rdma-ping-2", output)
        finish(server)

    def interface(self, node: str, name: str = "ib0") -> Any:
        return json.loads(self.on(node, f"ip -json address show {name}"))[0]

    def causes(self) -> str:
        return "\n".join(each["cause"] for each in self.status()["explanations"])
