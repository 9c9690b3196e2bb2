"""What the tests of subnet management share."""

from pathlib import Path

from harness import Process, Sandbox, find, until

SWITCH72 = Path(__file__).resolve().parents[1] / "topologies/switch72.net"
SMALL_TREE = "fat-tree:4,2"


def field(name: str, text: str) -> str:
    """The value in one of the diagnostics' dotted lines."""
    return find(rf"^\s*{name}:?\.+(.*)$", text)


def lid_of(fabric: Sandbox, node: str) -> int:
    return int(find(r"Base lid: (\d+)", fabric.on(node, "ibstat")))


def await_state(fabric: Sandbox, state: str, node: str) -> None:
    until(f"{node} is {state}", lambda: f"State: {state}" in fabric.on(node, "ibstat"))


def start_opensm(fabric: Sandbox, options: str = "", node: str = "host0") -> Process:
    """It makes no periodic sweep, so whatever it mends it has learned from a trap."""
    settings = fabric.home / f"{node}.conf"
    settings.write_text("force_log_flush TRUE\nsweep_interval 0\nsminfo_polling_timeout 500\n")
    return fabric.start_on(node, f"opensm -F {settings} -f {fabric.home}/{node}.log {options}")


def await_log(fabric: Sandbox, text: str, node: str = "host0") -> str:
    log = fabric.home / f"{node}.log"
    until(f"{node} logs {text}", lambda: log.exists() and text in log.read_text())
    return log.read_text()
