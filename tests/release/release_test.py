"""Checks that all that release 0.1.0 offered is still there. The files beside this one list it.

Anything may be added to the product. Add to the lists when a release is made, and remove nothing.
"""

import json
import re
import shlex
import struct
import time
import unittest
from collections import defaultdict
from pathlib import Path

from harness import BUILD, Case, await_line, until

HERE = Path(__file__).resolve().parent
SAMPLES = HERE / "samples"


def pins(name):
    lines = (HERE / name).read_text(encoding="utf-8").splitlines()
    found = [line for line in lines if line and not line.startswith("#")]
    assert found, f"{name} pins nothing"
    return found


class ReleaseCase(Case):
    def assert_offers(self, offered, pinned):
        missing = sorted(set(pinned) - set(offered))
        self.assertEqual(missing, [], "the release offered these")

    def put_on_path(self, name, script):
        program = self.home / "bin" / name
        program.parent.mkdir(exist_ok=True)
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        self.environment["PATH"] = f"{program.parent}:{self.environment['PATH']}"


class Commands(ReleaseCase):
    def grammar_of(self, command):
        """Yields what --help lists, in the form of commands.txt."""
        text = self.uhca(command, "--help")
        yield command
        if "-- CMD..." in text:
            yield f"{command} -- CMD..."
        for names, argument in re.findall(r"^  ([-\w,]+)((?: \S+)*)", text, re.M):
            choices = re.fullmatch(r" :\{(.*)\}", argument)
            forms = [f" ={word}" for word in choices[1].split(",")] if choices else []
            for form in forms or [re.sub(r"[A-Z:]+", "VALUE", argument)]:
                yield from (f"{command} {name}{form}" for name in names.split(","))

    def test_every_command_and_option(self):
        pinned = pins("commands.txt")
        commands = {line.split()[0] for line in pinned}
        self.assert_offers((line for each in commands for line in self.grammar_of(each)), pinned)

    def test_exit_codes(self):
        self.put_on_path("uhca", f'exec {shlex.quote(str(self.command))} "$@"')
        for line in pins("exit_codes.txt"):
            expected, command = line.split(maxsplit=1)
            with self.subTest(command):
                status, _, errors = self.attempt("sh", "-c", command)
                self.assertEqual(status, int(expected), errors)


class Environment(ReleaseCase):
    def variables(self, *words):
        return dict(line.split("=", 1) for line in self.uhca(*words).splitlines())

    def test_uhca_fabric_and_xdg_runtime_dir_find_the_daemon(self):
        self.environment["UHCA_FABRIC"] = str(self.home / "uhca")
        self.up()
        self.assertEqual(self.status()["directory"], str(self.home / "uhca"))
        words = ["env", "-u", "UHCA_FABRIC", f"XDG_RUNTIME_DIR={self.home}", self.command]
        report = json.loads(self.succeed(*words, "status", "--json"))
        self.assertEqual(report["directory"], str(self.home / "uhca"))

    def test_four_variables_put_a_program_on_a_node(self):
        self.up()
        guids = [node["guid"][2:] for node in self.status()["nodes"]]
        placed = self.variables("env", "--plain", "--node", "host1")
        self.assert_offers(placed, ["UHCA_FABRIC", "UHCA_NODE", "LD_PRELOAD", "RDMAV_DRIVERS"])

        def devices(variables):
            return self.attempt("env", *map("=".join, variables.items()), "ibv_devices")[1]

        self.assertIn(guids[1], devices(placed))
        self.uhca("run", "--", "true")  # The first host has no device until then.
        self.assertIn(guids[0], devices(placed | {"UHCA_NODE": "0"}))
        for name in ("UHCA_FABRIC", "LD_PRELOAD", "RDMAV_DRIVERS"):
            self.assertNotIn(guids[1], devices(placed | {name: ""}), name)
        script = 'eval "$("$0" env --node host1)" && ibv_devices'
        self.assertIn(guids[1], self.succeed("sh", "-c", script, self.command))

    def test_the_callers_libraries_stay_behind_ours(self):
        self.up()
        self.environment |= {"LD_PRELOAD": "libm.so.6", "RDMAV_DRIVERS": "rxe"}
        placed = self.variables("env", "--plain")
        self.assertRegex(placed["LD_PRELOAD"], r"^/.*/libuhca-shim\.so:libm\.so\.6$")
        self.assertRegex(placed["RDMAV_DRIVERS"], r"^/.*/libuhca:rxe$")

    def test_tmpdir_holds_private_fabrics(self):
        placed = self.variables("run", "--sm", "static", "--", "env")
        self.assertEqual(Path(placed["UHCA_FABRIC"]).parent, self.home)

    def test_path_finds_opensm_which_is_the_default(self):
        self.put_on_path("opensm", f'touch {self.home}/ran; exec /usr/sbin/opensm "$@"')
        script = 'test -f "$UHCA_FABRIC/opensm/opensm.log" && "$0" status --json'
        report = json.loads(self.uhca("run", "--", "sh", "-c", script, self.command))
        self.assertEqual(report["subnet_manager"]["kind"], "opensm")
        self.assertTrue((self.home / "ran").exists())

    def test_the_guests_cache_and_kernel(self):
        # These stand-ins let uhca get as far as the kernel's package, and fetch nothing.
        for tool in ("busybox", "depmod", "xz", "apt-cache", "apt-get"):
            self.put_on_path(tool, "exit 1")
        self.environment["UHCA_KERNEL_PACKAGE"] = str(self.home / "absent.deb")
        for variable, below in (  # Each wins over those before it.
            ("HOME", ".cache/uhca/guest"),
            ("XDG_CACHE_HOME", "uhca/guest"),
            ("UHCA_GUEST_CACHE", "."),
        ):
            self.environment[variable] = str(self.home / variable)
            self.assertIn("absent.deb", self.refusal("vm", "--driver", "linux", "--", "true"))
            self.assertTrue((self.home / variable / below).is_dir(), variable)


def typed_fields(value, path=""):
    """Yields the path and the type of a JSON value, and of everything in it."""
    names = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}
    if type(value) in (int, float):
        yield path, "number" if path.endswith(".celsius") or type(value) is float else "integer"
    else:
        yield path, names[type(value)]
    if isinstance(value, dict):
        for name, member in value.items():
            yield from typed_fields(member, f"{path}.{name}")
    elif isinstance(value, list):
        for element in value:
            yield from typed_fields(element, f"{path}[]")


class Json(ReleaseCase):
    """`uhca status --json` is the release's only JSON."""

    def busy_report(self):
        self.up()
        first, _ = self.pair()
        holder = self.start(self.command, "run", "--", self.program("srq_holder"))
        self.assertEqual(await_line(holder), "ready")
        self.assertEqual(first.complete("write 1"), "remote access error")
        self.assertEqual(first.ask("connect 1 1 0 0"), "EINVAL")
        self.uhca("link", "down", "host1")
        self.uhca("link", "up", "host1")
        self.uhca("link", "fault", "host1", "--drop", "1%")
        return self.status()

    def troubled_report(self):
        self.up("--quirks", "crash=CREATE_RMP", sm="none")
        self.attempt(self.command, "run", "--", self.program("srq_holder"))
        until("the card fails", lambda: not self.status()["nodes"][0]["devices"][0]["healthy"])
        return self.status()

    def managed_report(self):
        self.up(sm="opensm")
        return self.status()

    def types_by_field(self):
        """Between them, the three reports have each field both with a value and null."""
        found = defaultdict(set)
        for make_report in (self.busy_report, self.troubled_report, self.managed_report):
            for path, kind in typed_fields(make_report()):
                found[path].add(kind)
            self.uhca("down")
        return found

    def test_every_field_has_its_types(self):
        lines = (line.split(": ") for line in pins("status_fields.txt"))
        pinned = {path: set(kinds.split()) for path, kinds in lines}
        found = self.types_by_field()
        self.assertEqual({path: found[path] for path in pinned}, pinned)


class Libraries(ReleaseCase):
    installed = json.loads((BUILD / "meson-info/intro-installed.json").read_text())

    def test_installed_files(self):
        for pattern in pins("installed_files.txt"):
            self.assertTrue(any(Path(to).match(pattern) for to in self.installed.values()), pattern)

    def exports_of(self, library):
        return self.succeed("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()

    def test_the_shims_entry_points(self):
        (shim,) = (file for file in self.installed if file.endswith("/libuhca-shim.so"))
        self.assert_offers(self.exports_of(shim), " ".join(pins("shim_exports.txt")).split())

    def test_the_dpdk_module_is_there_if_the_build_found_dpdk(self):
        needs = json.loads((BUILD / "meson-info/intro-dependencies.json").read_text())
        modules = [file for file in self.installed if file.endswith("/libuhca-dpdk.so")]
        self.assertEqual(
            ["uhca_open_ethdev" in self.exports_of(module) for module in modules],
            [True for need in needs if need["name"] == "libdpdk"],
        )


def describe_nodes(nodes):
    """Yields the lines of a sample's .expected file."""
    for node in nodes:
        yield f"{node['kind']} {node['guid']} {node['name']} {' '.join(node['addresses'])}".strip()
        for port in node["ports"]:
            peer = port["peer"]
            cable = f"{port['rate']} {nodes[peer['node']]['name']}:{peer['port']}" if peer else "-"
            yield f"  {port['number']} {port['state']} {cable}"


class Files(ReleaseCase):
    def check_sample(self, name):
        expected = pins(f"samples/{name}.expected")
        text = (SAMPLES / name).read_text()
        for form in (text, "\ufeff" + text.replace("\n", "\r\n")):
            (self.home / name).write_bytes(form.encode())
            words = ["run", "--sm", "static", "--topology", name, "--"]
            report = json.loads(self.uhca(*words, self.command, "status", "--json"))
            self.assertEqual(list(describe_nodes(report["nodes"])), expected)

    def test_an_ibnetdiscover_file(self):
        self.check_sample("site.ibnetdiscover")

    def test_an_address_file(self):
        files = ["--topology", SAMPLES / "site.ibnetdiscover"]
        self.up(*files, "--addresses", SAMPLES / "site.addresses")
        addresses, gids = zip(*map(str.split, pins("samples/site.addresses.expected")), strict=True)
        self.assertEqual(
            tuple(self.uhca("run", "--", self.program("resolver"), *addresses).split()), gids
        )

    def test_an_ibsim_file(self):
        self.check_sample("site.ibsim")

    def test_a_capture_is_pcap_with_erf_records(self):
        self.up("--capture", "all.pcap")
        first, second = self.pair()
        self.assertEqual(first.complete("add 1000"), "success")
        self.uhca("down")

        data = (self.home / "all.pcap").read_bytes()
        nanosecond_pcap, erf = 0xA1B23C4D, 197
        self.assertEqual(
            struct.unpack("=IHHQII", data[:24]), (nanosecond_pcap, 2, 4, 0, 65535, erf)
        )
        rest, packets = data[24:], []
        while rest:
            seconds, _, saved, length = struct.unpack("=IIII", rest[:16])
            record, rest = rest[16 : 16 + saved], rest[16 + saved :]
            self.assertAlmostEqual(seconds, time.time(), delta=3600)
            self.assertEqual(int.from_bytes(record[4:8], "little"), seconds)
            infiniband, varying_length = 21, 4
            self.assertEqual(
                struct.unpack(">BBHHH", record[8:16]),
                (infiniband, varying_length, length, 0, length - 16),
            )
            dlid, words, slid, opcode, qp = struct.unpack(">2xHHHB3xI", record[16:32])
            self.assertEqual(len(record[16:]), words * 4 + 2, "a packet ends with its VCRC")
            packets.append((slid, dlid, opcode, qp))
        fetch_add, atomic_acknowledge = 0x14, 0x12
        self.assertEqual(packets[0], (first.lid, second.lid, fetch_add, second.qp))
        self.assertEqual(packets[-1], (second.lid, first.lid, atomic_acknowledge, first.qp))


if __name__ == "__main__":
    unittest.main()
