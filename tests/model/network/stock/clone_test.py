"""Stock tools judge the clones of dumps, and the OpenSMs that uhca starts on them."""

import os
import pty
import select
import signal
import unittest
from pathlib import Path
from typing import Any

from harness import PATIENCE, Case, await_line, finish, until
from subnet import SMALL_TREE, SWITCH72, field, lid_of

SITE = SWITCH72.with_name("site.ibnetdiscover")
TWO_RAILS = """Switch 4 "s1"
[1] "a"[1]
[2] "b"[1]
Switch 4 "s2"
[1] "a"[2]
[2] "b"[2]
Hca 2 "a"
Hca 2 "b"
"""
RING = "".join(
    f'Switch 3 "s{i}"\n[1] "s{(i + 1) % 5}"[2]\n[3] "h{i}"[1]\nHca 1 "h{i}"\n' for i in range(5)
)


def undated(dump: str) -> list[str]:
    return [line for line in dump.splitlines() if "generated on" not in line]


def chain(switches: int) -> str:
    """Returns switches in a row, with a host at each end and one in the middle."""
    lines = ['Hca 1 "left"', '[1] "s0"[1]', 'Hca 1 "right"', f'[1] "s{switches - 1}"[2]']
    lines += ['Hca 1 "middle"', f'[1] "s{switches // 2}"[3]', 'Switch 3 "s0"']
    for index in range(1, switches):
        lines += [f'Switch 3 "s{index}"', f'[1] "s{index - 1}"[2]']
    return "\n".join(lines)


class CloneCase(Case):
    def file(self, text: str, name: str = "topology") -> Path:
        (self.home / name).parent.mkdir(exist_ok=True)
        (self.home / name).write_text(text)
        return self.home / name

    def tool(self, *words: object) -> str:
        return self.uhca("run", "--", *words)

    def masters(self) -> list[tuple[str, str]]:
        status = self.status()
        nodes = status["nodes"]
        return [(each["kind"], nodes[each["node"]]["name"]) for each in status["subnet_managers"]]

    def shape(self) -> Any:
        """Returns what every form of a dump says of the nodes and their cables."""
        nodes = self.status()["nodes"]
        return {
            (node["kind"], node["name"], port["number"]): (
                (port["rate"], port["lid"], nodes[peer["node"]]["name"], peer["port"])
            )
            for node in nodes
            for port in node["ports"]
            if (peer := port["peer"])
        }


class Dumps(CloneCase):
    def test_opensm_brings_up_an_enhanced_port_0(self) -> None:
        self.up("--topology", SITE, "--keep-lids", sm="opensm")
        self.assertIn("enhanced port 0 lid 12", self.tool("ibswitches"))
        self.assertEqual(field("LinkState", self.tool("smpquery", "portinfo", 12, 0)), "Active")
        counts = [int(field("PortRcvPkts", self.tool("perfquery", 12, 0))) for _ in range(2)]
        self.assertLess(*counts)

    def test_the_dump_of_a_clone_is_the_original(self) -> None:
        for original, options in ((SITE, ["-f"]), (SWITCH72.with_suffix(".ibnetdiscover"), [])):
            for manager in ("opensm", "static"):
                with self.subTest(original=original.name, manager=manager):
                    clone = ("--topology", original, "--keep-lids", "--sm", manager)
                    dump = self.uhca("run", *clone, "--", "ibnetdiscover", *options)
                    self.assertEqual(undated(dump), undated(original.read_text()))

    def test_every_form_loads_as_the_same_fabric(self) -> None:
        self.up("--topology", SITE, "--keep-lids")
        original = self.shape()
        options = ("-p", "-s", "-g", "-f", "-m", "-p -s", "-g -f -s")
        forms = {each: self.tool("ibnetdiscover", *each.split()) for each in options}
        listed = self.file(self.tool("ibnetdiscover", "-l"), "list")
        self.uhca("down")
        for option, dump in forms.items():
            with self.subTest(option):
                self.up("--topology", self.file(dump), "--keep-lids", sm="opensm")
                clone = self.shape()
                self.uhca("down")
                self.assertEqual(clone, original)
        self.assertIn("list:1: this list of nodes", self.refusal("up", "--topology", listed))

    def test_a_node_gets_its_lid_back_with_its_power(self) -> None:
        self.up("--topology", SITE, "--keep-lids", sm="opensm")
        self.uhca("node", "off", "gpu01")
        self.uhca("node", "on", "gpu01")
        until("gpu01 is active", lambda: "State: Active" in self.on("gpu01", "ibstat"))
        self.assertEqual(lid_of(self, "gpu01"), 404)
        self.assertIn("LMC: 2", self.on("gpu01", "ibstat"))

    def test_an_address_file_takes_the_same_way_in(self) -> None:
        text = "# address GID\r10.0.0.1\u00a0fe80::2:c903:10:1\r"
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            (self.home / "addresses").write_bytes(text.encode(encoding))
            self.up("--addresses", "addresses")
            self.start_on("host0", "rping -s -a 10.0.0.1")
            until("it listens", lambda: "10.0.0.1" in self.on("host0", "rdma resource show cm_id"))
            self.uhca("down")

    def test_an_empty_address_file_is_remarked_on(self) -> None:
        self.assertIn("lists no address", self.uhca("up", "--addresses", self.file("")))

    def test_fdr10_shows_at_both_ends(self) -> None:
        topology = self.file('Switch 2 "s"\n[1] "a"[1] 4xFDR10\nHca 1 "a"\n')
        self.up("--topology", topology, sm="opensm")
        self.assertEqual(self.tool("ibnetdiscover").count("4xFDR10"), 2)
        self.assertEqual(self.tool("iblinkinfo").count("(FDR10)"), 2)

    def test_xdr_on_the_last_ports_of_the_largest_switch(self) -> None:
        topology = self.file(
            'Switch 254 "s"\n[1] "Aggregation Node"[1]\n[129] "a"[1] 4xXDR\n[254] "b"[1] 4xXDR\n'
            'Hca 1 "Aggregation Node"\nHca 1 "a"\nHca 1 "b"\n'
        )
        self.up("--topology", topology, sm="opensm")
        self.assertEqual(self.masters(), [("opensm", "a")])
        self.assertEqual(self.shape()["host", "b", 1][0], "4xXDR")
        self.assertIn("800 Gb/sec (4X XDR)", self.tool("ibstatus"))
        # These are LinkSpeedExtActive2, Supported2 and Enabled2, and then CapabilityMask2.
        words = self.tool("smpdump", "-D", "0", "0x15", "1").split()
        self.assertEqual((words[28], words[30]), ("2900", "1c30"))
        server = self.start_on("b", "stdbuf -oL mckey -m 239.1.2.3 -b 198.19.0.3")
        await_line(server, "receiving data")
        until(
            "b has what a sends to the group",
            lambda: self.on("a", "mckey -s -m 239.1.2.3 -b 198.19.0.2") and server.poll() == 0,
        )
        self.assertIn(
            "aggregation node",
            self.refusal(
                "run", "--topology", topology, "--sm-node", "Aggregation Node", "--", "true"
            ),
        )


class Managers(CloneCase):
    def test_each_rail_carries_rdma_cm(self) -> None:
        for manager in ("opensm", "static"):
            self.up("--topology", self.file(TWO_RAILS), sm=manager)
            nodes = self.status()["nodes"]
            states = [port["state"] for node in nodes[2:] for port in node["ports"]]
            self.assertEqual(states, ["active"] * 4)
            for port in nodes[3]["ports"]:
                address = port["addresses"][0]
                server = self.start_on("b", f"rping -s -C 2 -a {address}")
                until("b listens", lambda: "LISTEN" in self.on("b", "rdma resource show cm_id"))
                self.on("a", f"rping -c -C 2 -V -a {address}")
                finish(server)
            self.uhca("down")

    def test_each_rail_has_its_own_opensm(self) -> None:
        self.up("--topology", self.file(TWO_RAILS), "--sm-node", "b:2", sm="opensm")
        self.assertEqual(self.masters(), [("opensm", "a"), ("opensm", "b")])
        for log in ("opensm/opensm.log", "opensm/2/opensm.log"):
            self.assertIn("Entering MASTER", (self.directory / log).read_text())

    def test_a_sites_settings_take_effect_and_stay_in_the_runtime_directory(self) -> None:
        self.file("Default=0x7fff: ALL=full;\nblue=0x123: ALL=full;\n", "site/partitions.conf")
        self.file(
            "guid 0x1234\r\ndaemon TRUE\r\nrouting_engine ftree # as ever\r\nlog_flags 0x43\r\n"
            f"log_file {self.home}/site/log\r\ndump_files_dir {self.home}/site\r\n"
            "partition_config_file /srv/gone/partitions.conf\r\nar_sl_mask 0xffff\r\n",
            "site/opensm.conf",
        )
        options = ("--topology", SMALL_TREE, "--sm-config", "site/opensm.conf")
        said = self.uhca("up", *options, "--sm-node", "host5")
        self.assertIn("site/opensm.conf:8: this OpenSM has no setting ar_sl_mask", said)
        self.assertNotIn("could not route", said)
        self.assertEqual(self.masters(), [("opensm", "host5")])
        self.assertIn("ftree tables configured", (self.directory / "opensm/opensm.log").read_text())
        self.assertIn("0x8123", self.tool("smpquery", "-D", "pkeys", "0"))
        self.assertEqual(len(list((self.home / "site").iterdir())), 2)

    def test_what_opensm_would_pass_over_is_said(self) -> None:
        config = self.file("routing_engine ftree,no_fallback\n", "conf")
        self.assertIn("no_fallback forbids another", self.refusal("up", "--sm-config", config))
        config = self.file("routing_engine ar_updn\nroot_guid_file roots\n", "conf")
        said = self.uhca("up", "--sm-config", config)
        self.assertIn("conf:2: OpenSM runs without root_guid_file roots", said)
        self.assertIn("OpenSM could not route with ar_updn, and used minhop", said)
        config = self.file("routing_engine updn\nlog_flags 0x01\nlmc 9\nsweep_interval x\n", "conf")
        said = self.uhca("run", "--sm-config", config, "--topology", self.file(RING), "--", "true")
        for cause in ("used minhop: .*no root nodes", "lmc = 9", "sweep_interval"):
            self.assertRegex(said, cause)

    def test_options_that_cannot_work_are_refused(self) -> None:
        for options, cause in (
            ("--sm-node switch0", "is not a host"),
            ("--sm-node host9", 'no node "host9"'),
            ("--sm-node host0 --sm static", "needs --sm opensm"),
            ("--sm-config nothing", "cannot read nothing"),
            ("--keep-lids", "needs --topology"),
        ):
            self.assertIn(cause, self.refusal("up", *options.split()))

    def test_a_chain_past_the_hop_limit(self) -> None:
        self.assertIn("limit of 63 hops", self.refusal("up", "--topology", self.file(chain(63))))
        self.uhca("run", "--topology", self.file(chain(62)), "--", "true")
        self.uhca("run", "--topology", self.file(chain(100)), "--sm-node", "middle", "--", "true")
        said = self.uhca("up", "--topology", self.file(chain(100)), "--sm", "static")
        self.assertIn("limit of 63 hops", said)
        self.both_ends("ibv_rc_pingpong -n 2", "left", "right")

    def test_a_host_on_the_second_rail_alone_is_named(self) -> None:
        self.assertNotIn(
            "--addresses", self.uhca("run", "--topology", self.file(TWO_RAILS), "--", "true")
        )
        said = self.uhca("up", "--topology", self.file(TWO_RAILS + 'Hca 1 "c"\n[1] "s2"[3]\n'))
        self.assertRegex(said, "c:1 is ib0 .* a:2 is ib1.*--addresses")

    def test_rails_that_are_joined_get_lids_of_their_own(self) -> None:
        both = "ibnetdiscover -P 1; ibnetdiscover -P 2"
        dump = self.uhca("run", "--topology", self.file(TWO_RAILS), "--", "sh", "-c", both)
        self.up("--topology", self.file(dump), "--keep-lids")

        def lids() -> dict[int, str]:
            return {port["lid"]: n["name"] for n in self.status()["nodes"] for port in n["ports"]}

        self.assertEqual(len(lids()), 3)
        self.uhca("link", "add", "s1:4", "s2:4")
        until("each port has its own", lambda: len(lids()) == 6)
        for lid, name in lids().items():
            self.assertTrue(self.on("a", f"smpquery nd {lid}").endswith(f".{name}\n"))

    def test_an_island_is_named(self) -> None:
        said = self.uhca("up", "--topology", self.file(TWO_RAILS + 'Switch 4 "spare"\n'))
        self.assertIn('the subnet of "spare", so OpenSM cannot reach it', said)

    def check_failover(self, *failure: str) -> None:
        config = self.file("sminfo_polling_timeout 200\npolling_retry_number 2\n", "conf")
        managers = ("--sm-node", "host2", "--sm-node", "host6", "--sm-config", config)
        self.up("--topology", SMALL_TREE, *managers, sm="opensm")
        log = self.directory / "opensm/2/opensm.log"
        until("host6 stands by", lambda: "Entering STANDBY" in log.read_text())
        self.assertEqual(self.masters(), [("opensm", "host2")])
        self.uhca(*failure)
        until("host6 is the master", lambda: self.masters()[:1] == [("opensm", "host6")])

    def test_the_master_loses_its_cable(self) -> None:
        self.check_failover("link", "down", "host2")
        self.assertEqual(len(self.masters()), 1)

    def test_the_master_is_cut_off_with_its_leaf(self) -> None:
        self.check_failover("link", "down", "leaf1:3", "leaf1:4")
        self.assertEqual(self.masters()[1], ("opensm", "host2"))

    def test_the_master_loses_its_power(self) -> None:
        self.check_failover("node", "off", "host2")
        self.assertEqual(len(self.masters()), 1)

    def test_a_users_manager_is_not_called_ours(self) -> None:
        self.up(sm="opensm")
        (ours,) = Path(f"/proc/{self.status()['daemon_pid']}/task").glob("*/children")
        os.kill(int(ours.read_text()), signal.SIGSTOP)
        config = self.file("sminfo_polling_timeout 200\npolling_retry_number 2\n", "conf")
        self.start_on("host1", f"opensm -F {config} -f opensm.log -p 9")
        until("host1 is the master", lambda: self.masters() == [("external", "host1")])


class Progress(CloneCase):
    def test_a_terminal_sees_a_long_start_and_is_left_clean(self) -> None:
        os.mkfifo(self.home / "slow")
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        words = (self.command, "up", "--sm", "static", "--topology", "slow")
        process = self.start(*words, stderr=terminal)
        os.close(terminal)
        shown = bytearray()

        def await_text(text: bytes) -> None:
            while text not in shown:
                self.assertTrue(select.select([screen], [], [], PATIENCE)[0], shown)
                shown.extend(os.read(screen, 4096))

        await_text(b"uhca: reading the topology (")
        self.file(TWO_RAILS, "slow")
        await_text(b"uhca: up in")
        finish(process)
        self.assertIn(b"uhca: building and routing the fabric (", shown)
        self.assertIn(b"\r\033[Kuhca: up in", shown)


if __name__ == "__main__":
    unittest.main()
