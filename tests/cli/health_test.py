"""Sensors, fans and power supplies, as stock tools, `uhca status` and `uhca health` see them."""

import json
import re
import struct
import subprocess
import unittest
from pathlib import Path

from harness import SOURCE, Case, await_line, find, until

GET, SET = 1, 2
BKEY_INFO, WRITE_VPD, READ_VPD, SET_UNIT_POWER, MODULE_STATUS = 0x10, 0x20, 0x21, 0x25, 0x2B

TWO_SUBNETS = """
Switch 4 "near"
[1] "a"[1]
[2] "gate"[1]

Switch 4 "far"
[1] "b"[1]
[2] "gate"[2]

Hca 1 "a"

Hca 1 "b"

Rt 2 "gate"
"""

OLD_SWITCH = """
vendid=0x2c9
devid=0xb924
Switch 24 "old"
[1] "host0"[1]

Hca 1 "host0"
"""

SECOND_PORT = """
Switch 4 "only"
[1] "a"[2]
[2] "b"[1]
[3] "b"[2]

Hca 2 "a"

Hca 2 "b"
"""


class HealthCase(Case):
    def node(self, name):
        return next(each for each in self.status()["nodes"] if each["name"] == name)

    def lid(self, name):
        return self.node(name)["ports"][0]["lid"]

    def set(self, *words):
        return self.uhca("node", "set", *words)

    def up_with(self, topology):
        (self.home / "fabric.net").write_text(topology)
        self.up("--topology", self.home / "fabric.net")

    def sweep(self, *options, status=1):
        return json.loads(self.uhca("health", "--json", *options, status=status))

    def findings(self, *options):
        found = self.sweep(*options)
        return [(p["kind"], found["nodes"][p["node"]]["description"]) for p in found["problems"]]

    def bm_call(self, lid, method, attribute, data=b"", key=0, status=0):
        words = f"{self.program('bm_call')} {lid} {method} {attribute} {key} {data.hex()}"
        output = self.on("host0", words, status)
        return None if status else bytes.fromhex(output)

    def bm_command(self, lid, method, attribute, parameters=b"", **options):
        """Returns the response's parameters."""
        data = bytes([0, 1, 0xFE, len(parameters)]) + parameters
        return (self.bm_call(lid, method, attribute, data, **options) or b"")[4:]


class Agents(HealthCase):
    def test_bm_call_via_reads_what_was_set_with_and_without_a_driver(self):
        self.up()
        # host0 runs the caller, and host1 runs nothing.
        for name in ("switch0", "host0", "host1"):
            with self.subTest(name):
                lid = self.lid(name)
                self.set(name, "temperature=95", "fan1=1500", "psu0=failed", "led=on")
                # This is ibis's request for the chassis, and its layout of the answer.
                vpd = self.bm_command(lid, GET, READ_VPD, struct.pack(">BHH", 0xA8, 96, 0x9E))[5:]
                self.assertEqual(struct.unpack_from(">BxHH", vpd), (2, 95, 25))
                self.assertEqual(struct.unpack_from(">BxxxII", vpd, 24), (2, 0x10000, 200))
                self.assertEqual(struct.unpack_from(">HH", vpd, 78), (8000, 1500))
                self.assertEqual(
                    self.bm_command(lid, GET, MODULE_STATUS)[:5], bytes([0, 1, 1, 2, 1])
                )
                place = struct.pack(">BHH", 0xA0, 6, 0x200)
                self.bm_command(lid, SET, WRITE_VPD, place + b"rack 7")
                self.assertEqual(self.bm_command(lid, GET, READ_VPD, place)[5:11], b"rack 7")
        self.assertEqual(self.node("host1")["devices"], [])

    def test_a_wrong_b_key_is_refused_and_counted(self):
        self.up()
        for name in ("switch0", "host0"):
            lid = self.lid(name)
            self.bm_call(lid, SET, BKEY_INFO, struct.pack(">QHH", 0x1234, 0x8000, 0))
            self.bm_command(lid, SET, SET_UNIT_POWER, b"\1", key=0x99, status=1)
            for key, shown in ((0x99, 0), (0x1234, 0x1234)):
                info = self.bm_call(lid, GET, BKEY_INFO, key=key)
                self.assertEqual(struct.unpack_from(">QHHH", info), (shown, 0x8000, 0, 1))
            self.assertTrue(self.node(name)["powered"])
        self.assertEqual(self.bm_command(lid, SET, SET_UNIT_POWER, b"\1", key=0x1234)[0], 0)
        until("the host is off", lambda: not self.node("host0")["powered"])

    def test_a_program_s_own_agent_comes_first(self):
        self.up()
        lid = self.lid("host1")
        agents = [self.start_on("host1", f"{self.program('own_agent')} {each}") for each in (5, 10)]
        for agent in agents:
            await_line(agent, "serving")
        self.assertEqual(self.bm_call(lid, GET, BKEY_INFO)[:2], b"\xee\xee")
        self.assertIn("hw_dev_id:   0xeeee", self.on("host0", f"vendstat -N {lid}"))
        for agent in agents:
            agent.terminate()
        until("firmware answers", lambda: "0x1017" in self.on("host0", f"vendstat -N {lid}", None))

    def test_vendstat(self):
        self.up("--quirks", "cx7")
        lid = self.lid("switch0")
        version = find(r"fw_ver:\s+(\S+)", self.on("host0", "ibv_devinfo"))
        self.assertIn(f"fw_version:  {version}\n", self.on("host0", "vendstat -N"))
        self.assertRegex(self.on("host0", f"vendstat -N {lid}"), r"(?s)0xcf08.*'UHCA_MODEL'")
        self.assertIn("group1 mask 0x106", self.on("host0", f"vendstat -i {lid} 2"))
        # vendstat reads the groups back, but prints them only among the packets that it dumps.
        dump = self.on("host0", f"vendstat -dd -c 2,8 {lid} 2")
        self.assertRegex(dump.split("rcv buf")[-1], r"\n0000 0000 0000 0002 0000 0008 ")
        self.assertIn("set failure", self.on("host0", f"vendstat -c 8,8 {lid} 2"))
        self.assertIn("query failure", self.on("host0", f"vendstat -i {lid} 200"))
        self.on("host0", f"vendstat -W 2000,12345678 -W 2000,ab00,ff00 {lid}")
        self.assertIn("0x2000: 0x1234ab78", self.on("host0", f"vendstat -R 2000 {lid}"))
        self.uhca("node", "reboot", "switch0")
        self.assertIn("0x2000: 0x0", self.on("host0", f"vendstat -R 2000 {self.lid('switch0')}"))

    def test_vendstat_reads_an_infiniscale_s_xmit_wait(self):
        self.up_with(OLD_SWITCH)
        for port in (1, 4, 19, 24):
            self.set(f"old:{port}", f"port_xmit_wait={port}")
        shown = re.findall(
            r"Port (\d+): \w+ (\w+)", self.on("host0", f"vendstat -w {self.lid('old')}")
        )
        self.assertEqual(shown, [(str(port), hex(port)) for port in (4, 19, 24, 1)])

    def test_opensm_hears_of_an_alarm(self):
        self.up(sm="opensm")
        self.set("switch0", "temperature=95")
        notice = rf"Vendor Notice type:1 vend:0x025548 dev:260 from LID:{self.lid('switch0')}\b"
        until(
            "OpenSM logs the trap",
            lambda: any(
                re.search(notice, log.read_text()) for log in self.directory.rglob("*.log")
            ),
        )
        self.assertEqual(self.findings(), [("hot", "switch0")])


class Settings(HealthCase):
    def problems(self):
        return [(each["kind"], each["text"]) for each in self.status()["problems"]]

    def test_status_and_metrics_show_alarms(self):
        self.up()
        self.on("host0", "true")
        self.set("host0", "temperature=92.5")
        self.set("switch0", "fan0=failed", "fan5=900", "psu1=absent", "led=on")
        self.assertEqual(
            self.problems(),
            [
                ("hot", "host0 is hot: temperature is 92.5 C, above 90 C"),
                ("power_supply", "switch0 lacks a power supply: psu1 is absent"),
                ("fan", "switch0 lacks a fan: fan0 has stopped, fan5 turns at 900 rpm, below 2000"),
            ],
        )
        self.assertEqual(self.node("host0")["devices"][0]["celsius"], 92.5)
        self.assertTrue(self.node("switch0")["led"])
        metrics = self.uhca("status", "--prometheus")
        self.assertRegex(metrics, r'uhca_node_temperature_celsius{node="host0".*} 92.5\n')
        self.assertRegex(metrics, r'uhca_node_alarm{node="switch0".*kind="fan",part="fan5"} 1\n')
        until("the driver sees the health buffer", lambda: "too hot" in self.uhca("status"))
        self.set("host0", "temperature=45")
        self.set("switch0", "fan0=ok", "fan5=ok", "psu1=ok")
        self.assertEqual(self.problems(), [])

    def test_a_node_stays_off_until_it_has_cooled(self):
        self.up()
        self.assertIn("switch0 has powered off", self.set("switch0", "temperature=120"))
        self.assertEqual(self.node("switch0")["shut_down_by"], "heat")
        self.assertRegex(self.problems()[0][1], "^switch0 is off, as it overheated .*still hot")
        self.assertRegex(self.uhca("status", "--prometheus"), r'uhca_node_shut_down{.*"heat"} 1')
        for action in ("on", "reboot"):
            self.assertIn("120 C, above the 110 C", self.refusal("node", action, "switch0"))
        self.set("switch0", "temperature=50")
        self.assertIn("it has cooled", self.problems()[0][1])
        self.uhca("node", "on", "switch0")
        self.assertIsNone(self.node("switch0")["shut_down_by"])
        self.assertIn("neither of its power", self.set("switch0", "psu0=failed", "psu1=absent"))
        self.assertIn("psu0=ok", self.refusal("node", "on", "switch0"))

    def test_a_bad_setting_changes_nothing(self):
        self.up()
        for setting, cure in {
            "temperature=nan": "from -55 to 255",
            "ambient=256": "from -55 to 255",
            "temperature=95C": "degrees Celsius",
            "fan2=0": "fan0 to fan1",
            "fan0=-1": "rpm from 0",
            "psu0=off": "ok, failed or absent",
            "led=red": "on or off",
        }.items():
            self.assertIn(cure, self.refusal("node", "set", "host1", "fan1=0", setting))
        self.assertEqual(self.problems(), [])


class Sweeps(HealthCase):
    def test_a_hot_switch_and_a_dead_fan_among_648_hosts(self):
        self.up("--topology", "fat-tree:36,2")
        self.assertEqual(self.uhca("health"), "Swept 54 switches and 648 hosts: no problems.\n")
        self.set("spine11", "temperature=95")
        self.set("leaf30", "fan4=failed")
        self.set("host647", "psu1=failed")
        wanted = [("hot", "spine11"), ("power_supply", "host647"), ("fan", "leaf30")]
        self.assertEqual(self.findings("--node", "host300"), wanted)
        self.assertEqual(self.findings("--source", "baseboard"), wanted)

    def test_both_sources_give_what_was_set(self):
        self.up()
        self.set("switch0", "ambient=-2.5", "fan3=1234", "psu0=absent", "led=on")
        for source in ("registers", "baseboard"):
            node = next(n for n in self.sweep("--source", source)["nodes"] if n["kind"] == "switch")
            self.assertEqual((node["source"], node["route"], node["led"]), (source, "0,1", True))
            self.assertEqual(
                [(s["celsius"], s["limit"]) for s in node["sensors"]], [(45, 90), (-2.5, 45)]
            )
            self.assertEqual(node["fans"][3], {"name": "fan3", "rpm": 1234, "failed": True})
            self.assertEqual(
                [(each["state"], each["watts"]) for each in node["power_supplies"]],
                [("absent", None), ("ok", 200)],
            )

    def test_nodes_that_are_off_or_silent_are_findings(self):
        self.up("--topology", "fat-tree:4,2")
        self.set("spine1", "temperature=120")
        self.assertEqual(self.findings(), [("link_lost", f"leaf{n}") for n in range(4)])
        self.uhca("link", "fault", "host7", "--drop", "1")
        found = self.sweep("--timeout", "300")
        self.assertRegex(found["problems"][0]["text"], r"^leaf3 .* nothing answers behind port 2,")
        self.assertEqual(self.findings("--timeout", "60000", "--deadline", "1")[0][0], "unfinished")
        self.uhca("link", "down", "host0")
        self.assertEqual(self.findings(), [("port_down", "host0")])

    def test_keys(self):
        self.up()
        lid = self.lid("switch0")
        self.bm_call(lid, SET, BKEY_INFO, struct.pack(">Q", 0xB))
        self.assertIn(
            "wrong B_Key",
            self.uhca("health", "--source", "baseboard", "--timeout", "300", status=1),
        )
        self.sweep("--source", "baseboard", "--b-key", "0xb", status=0)
        self.on("host0", f"ibportstate {lid} 0 mkey 0x77 mkeyprot 2")
        self.assertIn("another M_Key", self.uhca("health", "--timeout", "300", status=1))
        self.sweep("--m-key", "0x77", status=0)
        # At level 0 the switch is found, and ignores only the Sets that read its registers.
        self.on("host0", f"ibportstate -y 0x77 {lid} 0 mkeyprot 0")
        self.assertRegex(self.uhca("health", "--timeout", "1000", status=1), "switch0 .* M_Key")
        self.assertIn("--port 2: the host has no such", self.refusal("health", "--port", "2"))
        self.assertIn("--b-key 0xg: give a whole number", self.refusal("health", "--b-key", "0xg"))

    def test_it_starts_at_the_first_port_that_has_a_cable(self):
        self.up_with(SECOND_PORT)
        self.assertEqual(self.sweep(status=0)["nodes"][1]["route"][:3], "0,2")
        self.assertEqual(self.findings("--port", "1"), [("port_down", "a")])
        # A pulled cable is trouble, which the other port must not hide.
        self.uhca("link", "down", "b:1")
        self.assertEqual(self.findings("--node", "b"), [("port_down", "b")])

    def test_a_limited_member_blames_no_other_node(self):
        (self.home / "partitions").write_text("Default=0x7fff: ALL=limited, SELF=full;\n")
        (self.home / "opensm.conf").write_text(f"partition_config_file {self.home}/partitions\n")
        self.up("--sm-config", self.home / "opensm.conf", sm="opensm")
        self.sweep(status=0)
        self.set("switch0", "fan0=0")
        self.assertEqual(
            self.findings("--node", "host1"), [("fan", "switch0"), ("limited_member", "host1")]
        )
        self.assertRegex(
            self.on("host0", f"smpquery portinfo {self.lid('switch0')} 0"), r"PkeyViolations:\.+0"
        )

    def test_it_needs_no_subnet_manager_to_find_heat(self):
        self.up(sm="none")
        self.set("host1", "temperature=100")
        self.assertEqual(self.findings(), [("hot", "host1"), ("no_lid", "host0")])

    def test_it_stops_at_a_router(self):
        self.up_with(TWO_SUBNETS)
        self.set("gate", "fan5=0")
        self.set("far", "temperature=95")
        self.assertEqual(self.findings("--node", "a"), [("fan", "gate")])
        self.assertIn("local subnet only", self.uhca("health", "--node", "b", status=1))

    def test_a_description_stays_text(self):
        self.up()
        description = '\x1b[2J"{}\n%s'
        self.set("switch0", f"description={description}", "fan0=0")
        self.assertEqual(self.findings(), [("fan", description)])
        self.assertEqual(self.uhca("health", "--all", status=1).count('?[2J"{}?%s'), 2)


class Mstreg(HealthCase):
    """Debian 12's mstreg cannot use any device in band, so this is Debian 13's."""

    @classmethod
    def setUpClass(cls):
        script = [SOURCE / "scripts/debian-prefix", "--release", "trixie", "mstflint", "libibmad5"]
        root = Path(subprocess.check_output(script, text=True).strip())
        (loader,) = root.glob("usr/lib/*/ld-linux-*")
        layouts = root / "usr/share/mstflint/prm_dbs/switch/ext/register_access_table.adb"
        cls.mstreg = f"{loader} --library-path {loader.parent} {root}/usr/bin/mstreg -a {layouts}"

    def register(self, device, name, words="--get"):
        output = self.on("host0", f"{self.mstreg} -d {device} --reg_name {name} {words}")
        return {field: int(value, 16) for field, value in re.findall(r"(\S+) +\| (0x\w+)", output)}

    def test_it_reads_what_was_set(self):
        self.up()
        self.set("switch0", "temperature=95", "fan2=1234", "psu1=failed")
        self.set("host0", "temperature=61.5")
        switch, chip = (
            f"lid-{self.lid('switch0')}",
            "--indexes sensor_index=0,slot_index=0,asic_index=0,ig=0,i=0",
        )
        for device, celsius in ((switch, 95), ("ibdr-0.1", 95), (f"lid-{self.lid('host0')}", 61.5)):
            self.assertEqual(
                self.register(device, "MTMP", f"--get {chip}")["temperature"], celsius * 8
            )
        self.assertEqual(self.register(switch, "MFSM", "--get --indexes tacho=2")["rpm"], 1234)
        self.assertEqual(self.register(switch, "FORE")["fan_under_limit"], 1 << 2)
        supplies = self.register(switch, "MSPS")
        self.assertEqual((supplies["psu0[0]"], supplies["psu1[0]"]), (0x50000010, 0x50000000))
        general = self.register(switch, "MGIR")
        self.assertEqual((general["num_ports"], general["extended_minor"]), (8, 2008))

        self.register(switch, "MTMP", f"--yes --set temperature_threshold_hi={100 * 8} {chip}")
        self.assertNotIn("hot", [each["kind"] for each in self.status()["problems"]])


if __name__ == "__main__":
    unittest.main()
