"""--disk on a running fabric: its bad input, its SRP target and what reaches the file."""

import os
import random
import re
import signal
import socket
import struct
import subprocess
import unittest
from pathlib import Path

from empty_network import enter_empty_network
from harness import SOURCE, STATIC, Case, await_line, find, kill_daemon, until

MIB = 1 << 20
READ, WRITE, SYNCHRONIZE_CACHE, FUA = 0x88, 0x8A, 0x91, 0x08
OUT_OF_RANGE, WRITE_ERROR, NO_SPACE, PROTECTED = "052100", "030c00", "072707", "072700"
DATA = random.Random(1).randbytes(MIB)


class Initiator:
    """Speaks SRP through a running srp_puppet.cpp."""

    def __init__(self, case, node="host0"):
        self.process = case.start_on(node, str(case.program("srp_puppet")))
        self.key = int(await_line(self.process))
        target = case.node("host1")
        self.lid, self.guid = target["ports"][0]["lid"], int(target["guid"], 16)
        self.gid = find(r"GID\[ *0\]:\s*(\S+)", case.on("host1", "ibv_devinfo -v")).replace(":", "")

    def ask(self, *words):
        words = (word.hex() if isinstance(word, bytes) else word for word in words)
        print(*words, file=self.process.stdin, flush=True)
        return await_line(self.process)

    def get_attribute(self, attribute, modifier=0, method=1, version=1):
        request = struct.pack(">4B4xQH2xI", 1, 6, version, method, 1, attribute, modifier)
        response = bytes.fromhex(self.ask("mad", self.lid, request))
        return int.from_bytes(response[4:6]), response[64:]

    def log_in(self, slot=1, multichannel=0, extension=None, service=None):
        """Returns the connection manager's reason to reject, or zero, and the target's answer."""
        controller = self.get_attribute(0x11, slot)[1][:8]
        service = service or self.get_attribute(0x12, slot << 16)[1][40:48]
        request = struct.pack(">16xI4xHB5x16sQ", 1024, 6, multichannel, b"", extension or self.guid)
        reason, _, answer = self.ask("login", self.gid, service, request + controller).partition(
            " "
        )
        return int(reason), bytes.fromhex(answer)

    def descriptor(self, address, length):
        return struct.pack(">QII", address, self.key, length)

    def send(self, opcode, block=0, size=0, flags=0, buffer=None, tag=1):
        form = 2 if buffer else 1 if size else 0
        cdb = struct.pack(">BBQI2x", opcode, flags, block, size // 512)
        head = struct.pack(">B4xB2xQ16x", 2, form << 4 if opcode == WRITE else form, tag)
        self.ask("send", head + cdb + (buffer or self.descriptor(0, size)))

    def outcome(self):
        """Returns "good", or the sense key, code and qualifier of the next response."""
        iu = bytes.fromhex(self.ask("receive"))
        assert iu[0] == 0xC1, iu
        return "good" if iu[19] == 0 else bytes((iu[38], iu[48], iu[49])).hex()

    def do(self, *what, **options):
        self.send(*what, **options)
        return self.outcome()

    def write(self, block, data, flags=0):
        self.ask("put", 0, data)
        return self.do(WRITE, block, len(data), flags)

    def read(self, block, size):
        self.ask("put", 0, bytes(size))
        assert self.do(READ, block, size) == "good"
        return bytes.fromhex(self.ask("get", 0, size))


class DiskCase(Case):
    def image(self, name="a.img", size=4 * MIB):
        path = self.home / name
        path.touch()
        os.truncate(path, size)
        return path

    def node(self, name):
        return next(each for each in self.status()["nodes"] if each["name"] == name)

    def objects(self):
        return self.node("host1")["devices"][0]["firmware_objects"]

    def logged_in(self, **options):
        initiator = Initiator(self)
        self.assertEqual(initiator.log_in(**options)[0], 0)
        return initiator


class Options(DiskCase):
    def refuse(self, reason, *disks, options=()):
        words = [word for disk in disks for word in ("--disk", disk)]
        self.assertRegex(self.refusal("up", *options, *words), f"^uhca: --disk .*{reason}")
        self.assertFalse(self.directory.exists())

    def test_bad_input_is_refused_and_changes_no_file(self):
        good, odd = self.home / "good", self.home / "odd"
        good.write_bytes(DATA)
        odd.write_bytes(DATA[:1000])
        self.image("empty", 0)
        os.mkfifo(self.home / "pipe")
        os.link(good, self.home / "alias")
        for disk in ("good", "host1=", "=good"):
            self.refuse("write NODE=FILE", disk)
        self.refuse('no node "host9"', "host9=good")
        self.refuse("is not a host", "leaf0=good", options=("--topology", "fat-tree:4,2"))
        part = ("--sm", "none", "--local", "host0", "--dpdk", "net_null0")
        self.refuse("another machine's", "host1=good", options=part)
        self.refuse(
            f"call the node {socket.gethostname()}", "x=good", options=("--vfio", "ff:1f.7")
        )
        self.refuse("there is no file absent", "host1=absent")
        self.refuse("is a directory", "host1=.")
        self.refuse("is not a regular file", "host1=pipe")
        self.refuse("is empty", "host1=empty")
        self.refuse("has 1000 bytes", "host1=odd")
        self.refuse("a disk already, as good", "host1=good", "host0=alias")
        self.assertEqual((good.read_bytes(), odd.read_bytes()), (DATA, DATA[:1000]))
        self.assertFalse((self.home / "absent").exists())

    def test_a_capture_does_not_overwrite_a_disk(self):
        image = self.home / "a.img"
        image.write_bytes(DATA)
        both = (*STATIC, "--disk", "host1=a.img", "--capture", image)
        self.assertIn("is a --disk", self.refusal("up", *both))
        self.up("--disk", "host1=a.img")
        self.assertIn("is a --disk", self.refusal("run", "--capture", image, "--", "true"))
        self.assertEqual(image.read_bytes(), DATA)

    def test_a_unit_has_up_to_255_disks(self):
        disks = [f"host1={self.image(f'{number}.img', 512).name}" for number in range(1, 257)]
        self.refuse("host1 has 255 disks, which is the most", *disks)
        self.launcher = ("prlimit", "--nofile=100")
        self.refuse("raise `ulimit -n`", *disks)
        self.launcher = ()
        self.up(*(word for disk in disks[:255] for word in ("--disk", disk)))
        initiator = self.logged_in(slot=255)
        self.assertEqual(
            initiator.get_attribute(0x10)[1][2:132], b"\xff\0" + b"\x11" * 127 + b"\x1f"
        )
        self.assertEqual(initiator.write(0, DATA[:512]), "good")
        self.assertEqual((self.home / "255.img").read_bytes(), DATA[:512])

    def test_names_and_paths_may_have_equals_signs(self):
        topology = self.home / "topology"
        topology.write_text('Hca 1 "a"\n[1] "a=b"[1]\n\nHca 1 "a=b"\n[1] "a"[1]\n')
        self.image("c=d")
        self.image("b=c")
        self.up("--topology", topology, "--disk", "a=b=c=d", "--disk", "a=./b=c")
        for node in ("a", "a=b"):
            self.assertIn("IsDeviceManagementSupported", self.on(node, "smpquery -D portinfo 0 1"))

    def test_a_file_serves_one_fabric_at_a_time(self):
        again = ("run", *STATIC, "--disk", f"host1={self.image()}", "--", "true")
        self.up("--disk", "host1=a.img")
        self.assertIn("in use by another fabric", self.refusal(*again))
        self.uhca("down")
        self.uhca(*again)

    def test_a_read_only_file_is_a_protected_disk_that_fabrics_share(self):
        image = self.home / "a.img"
        image.write_bytes(DATA)
        image.chmod(0o444)
        self.assertIn("write-protected", self.uhca("up", *STATIC, "--disk", "host1=a.img"))
        self.uhca("run", *STATIC, "--disk", "host1=a.img", "--", "true")
        initiator = self.logged_in()
        self.assertEqual(initiator.write(0, bytes(512)), PROTECTED)
        self.assertEqual(initiator.read(0, MIB), DATA)


class Serving(DiskCase):
    def setUp(self):
        super().setUp()
        self.file = self.image()

    def serve_disk(self, *options):
        self.up("--disk", "host1=a.img", *options)
        return self.logged_in()

    def test_only_the_unit_has_device_management(self):
        initiator = self.serve_disk()
        self.assertNotIn("IsDeviceManagement", self.on("host0", "smpquery -D portinfo 0 1"))
        self.assertEqual(initiator.get_attribute(0x11, 1)[1][64:70], b"a.img\0")
        statuses = (
            initiator.get_attribute(0x10, version=2),
            initiator.get_attribute(0x10, method=0x12),
            initiator.get_attribute(0x10, method=2),
            initiator.get_attribute(0x11, 2),
        )
        self.assertEqual([status for status, _ in statuses], [0x04, 0x08, 0x0C, 0x1C])

    def test_status_lists_the_disks_and_their_logins(self):
        self.image("b.img", 512).chmod(0o444)
        initiator = self.serve_disk("--disk", "host1=b.img")
        moved = self.file.rename(self.home / "moved.img")
        disks = [
            {"file": str(moved), "bytes": 4 * MIB, "read_only": False, "logins": 1},
            {"file": str(self.home / "b.img"), "bytes": 512, "read_only": True, "logins": 0},
        ]
        self.assertEqual((self.node("host0")["disks"], self.node("host1")["disks"]), ([], disks))
        self.assertRegex(self.uhca("status"), rf"\nhost1 slot 1 +4.0 MiB +read-write +1 +{moved}\n")
        self.assertNotIn("DISK", self.uhca("status", "host0"))
        initiator.process.communicate()
        until("the login has gone", lambda: self.node("host1")["disks"][0]["logins"] == 0)

    def test_a_flushed_write_outlives_the_daemon(self):
        initiator = self.serve_disk()
        self.assertEqual(initiator.write(3, DATA), "good")
        self.assertEqual(initiator.read(3, MIB), DATA)
        self.assertEqual(initiator.do(SYNCHRONIZE_CACHE), "good")
        kill_daemon(self.status()["daemon_pid"])
        self.assertEqual(self.file.read_bytes(), (bytes(3 * 512) + DATA).ljust(4 * MIB, b"\0"))
        self.assertEqual(self.serve_disk().read(3, MIB), DATA)

    def test_a_fetched_table_and_a_full_queue_across_a_faulty_cable(self):
        initiator = self.serve_disk("--quirks", "vf")
        self.uhca("link", "fault", "host1", "--reorder", "2%", "--duplicate", "2%")
        table = b"".join(initiator.descriptor(at, 512) for at in range(MIB - 512, -1, -512))
        initiator.ask("put", 0, DATA + table)
        for tag in range(64):
            part = initiator.descriptor(MIB + tag * 512, 512) + struct.pack(">I", 32 * 512)
            initiator.send(WRITE, tag * 32, 32 * 512, buffer=part, tag=tag)
        self.assertEqual([initiator.outcome() for _ in range(64)], ["good"] * 64)
        backwards = b"".join(DATA[at : at + 512] for at in range(MIB - 512, -1, -512))
        self.assertEqual(self.file.read_bytes()[:MIB], backwards)

    def test_a_file_that_shrinks_does_not_grow_again(self):
        initiator = self.serve_disk()
        os.truncate(self.file, 1000)
        self.assertEqual(initiator.write(1, DATA[:512]), OUT_OF_RANGE)
        self.assertEqual(initiator.do(READ, 1, 512), OUT_OF_RANGE)
        self.assertEqual(initiator.write(0, DATA[:512]), "good")
        self.assertEqual(self.file.read_bytes(), DATA[:512].ljust(1000, b"\0"))
        self.assertIn("made it shorter", self.uhca("status", "--json"))

    def test_logins_that_are_rejected_or_ended_leave_nothing(self):
        self.up("--disk", "host1=a.img")
        before = self.objects()
        self.assertEqual(Initiator(self).log_in(service=bytes([2] * 8))[0], 8)
        self.assertRegex(
            self.status()["explanations"][-1]["cause"], "service ID 0x0202020202020202$"
        )
        reason, answer = Initiator(self).log_in(extension=1)
        self.assertEqual((reason, answer[:8].hex()), (28, "c200000000010003"))

        first, second = self.logged_in(), self.logged_in(multichannel=1)
        self.assertEqual(self.objects()["qps"], before["qps"] + 2)
        second.ask("send", b"\x07" + bytes(47))
        self.assertEqual(second.ask("receive")[:16], "8000000000000002")
        self.assertEqual(first.do(SYNCHRONIZE_CACHE), "good")
        third = self.logged_in()
        self.assertEqual(first.ask("receive")[:16], "8000000000000004")
        third.send(READ, 0, 512, buffer=third.descriptor(1 << 40, 16) + struct.pack(">I", 512))
        fourth = self.logged_in(multichannel=1)
        fourth.ask("send", b"\x03" + bytes(15))
        for each in (first, second, third, fourth):
            self.assertEqual(each.ask("event"), "RDMA_CM_EVENT_DISCONNECTED")
        self.logged_in().process.communicate()
        until("the target has let go", lambda: self.objects() == before)

    def test_an_initiator_that_vanishes_leaves_nothing(self):
        self.up("--disk", "host1=a.img", "--topology", "fat-tree:4,2")
        before = self.objects()
        self.logged_in()
        stayer = Initiator(self, "host2")
        stayer.log_in(multichannel=1)
        self.uhca("node", "off", "host0")
        until("the target has let go", lambda: self.objects()["qps"] == before["qps"] + 1)
        self.assertEqual(stayer.write(0, DATA[:512]), "good")

    def test_a_reboot_ends_the_logins_and_keeps_the_data(self):
        self.up("--disk", "host1=a.img")
        before = self.objects()
        self.assertEqual(self.logged_in().write(0, DATA), "good")
        self.uhca("node", "reboot", "host1")
        until("the target has let go", lambda: self.objects() == before)
        until("the port is active", lambda: self.node("host1")["ports"][0]["state"] == "active")
        self.assertEqual(self.logged_in().read(0, MIB), DATA)

    def test_a_login_outlives_the_subnet_manager(self):
        self.up("--disk", "host1=a.img", sm="opensm")
        initiator = self.logged_in()
        daemon = self.status()["daemon_pid"]

        def managers():
            return Path(f"/proc/{daemon}/task/{daemon}/children").read_text().split()

        (first,) = managers()
        os.kill(int(first), signal.SIGKILL)
        until("another has started", lambda: managers() not in ([], [first]))
        until("it has found the unit", lambda: "0x" in self.on("host0", "saquery PIR", None))
        self.assertEqual(initiator.write(0, DATA), "good")
        self.assertEqual(self.logged_in().read(0, MIB), DATA)


class Traced(DiskCase):
    """strace delays the daemon's system calls on the file, or makes them fail."""

    def setUp(self):
        super().setUp()
        self.file = self.image()

    def serve_disk(self, call, injection):
        self.log = self.home / "calls"
        trace = ("strace", "-f", "-o", self.log, "-e", f"trace={call}", "-P", self.file)
        words = (self.command, "up", *STATIC, "--disk", "host1=a.img")
        self.strace = self.start(*trace, "-e", f"inject={call}:{injection}", *words)
        await_line(self.strace, "up in")
        return self.logged_in()

    def test_a_slow_flush_holds_up_its_response_and_nothing_else(self):
        initiator = self.serve_disk("fdatasync", "delay_enter=600s")
        self.assertEqual(initiator.write(0, DATA[:512]), "good")
        initiator.send(SYNCHRONIZE_CACHE, tag=2)
        until("the flush has begun", lambda: "fdatasync(" in self.log.read_text())
        self.check_transfers(*self.pair())
        self.assertEqual(initiator.do(0), "good")
        self.assertEqual(initiator.ask("poll"), "nothing")

        # A login that ends meanwhile leaves its memory to the disk until that has done with it.
        before = self.objects()
        leaver = self.logged_in(multichannel=1)
        leaver.send(READ, 0, MIB)
        leaver.process.communicate()
        until("its QP has gone", lambda: self.objects()["qps"] == before["qps"])
        self.assertNotEqual(self.objects(), before)
        self.strace.kill()
        self.assertEqual(initiator.outcome(), "good")
        until("its memory has gone", lambda: self.objects() == before)

    def test_no_flush_succeeds_after_one_has_failed(self):
        initiator = self.serve_disk("fdatasync", "error=EIO:when=2")
        self.assertEqual(initiator.write(0, DATA[:512], FUA), "good")
        self.assertEqual(initiator.write(0, DATA[:512], FUA), WRITE_ERROR)
        self.assertEqual(initiator.do(SYNCHRONIZE_CACHE), WRITE_ERROR)

    def test_a_read_only_file_needs_no_flush(self):
        # This is how squashfs and ISO 9660 answer, since they have no such operation.
        self.file.chmod(0o444)
        initiator = self.serve_disk("fdatasync", "error=EINVAL")
        self.assertEqual(initiator.do(SYNCHRONIZE_CACHE), "good")

    def test_a_full_file_system_fails_the_write(self):
        initiator = self.serve_disk("pwrite64", "error=ENOSPC:when=1")
        self.assertEqual(initiator.write(0, DATA[:512]), NO_SPACE)
        self.assertEqual(initiator.write(0, DATA[:512]), "good")


class Listed(DiskCase):
    def test_ibsrpdm_lists_each_unit_and_controller(self):
        prefix = subprocess.check_output([SOURCE / "scripts/debian-prefix", "srptools"], text=True)
        ibsrpdm = str(Path(prefix.rstrip("\n"), "usr/sbin/ibsrpdm"))
        enter_empty_network()
        disks = {"a.img": "host0", "b.img": "host5", "c.img": "host5", "d.img": "host5"}
        words = [f"--disk={node}={self.image(name)}" for name, node in disks.items()]
        self.up("--topology", "fat-tree:4,2", *words, sm="opensm")

        listing = self.on("host2", ibsrpdm)
        self.assertEqual(listing.count("IO Unit Info:"), 2)
        self.assertEqual(sorted(re.findall(r"^ +ID: +(\S+)$", listing, re.M)), list(disks))
        self.assertEqual(len(set(re.findall(r"service\[ +0\]: (\w+) / SRP.T10:", listing))), 4)
        self.uhca("node", "off", "host5")
        until("one unit is left", lambda: self.on("host2", ibsrpdm, None).count(".img") == 1)
        self.uhca("node", "on", "host5")
        until("both are back", lambda: self.on("host2", ibsrpdm, None) == listing)


if __name__ == "__main__":
    unittest.main()
