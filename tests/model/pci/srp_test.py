"""Linux's SRP initiator against our targets: a software host's, and one on a card behind VFIO."""

import random
import subprocess
import unittest

from guest import CARD, LINUX_6_12, Guest
from harness import SOURCE, built, find, until

MIB = 1 << 20
UHCA = built("uhca")
ADD_TARGET = "/sys/class/infiniband_srp/srp-mlx5_0-1/add_target"


class Srp(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        prefix = subprocess.check_output([SOURCE / "scripts/debian-prefix", "srptools"], text=True)
        cls.ibsrpdm = f"'{prefix.rstrip()}/usr/sbin/ibsrpdm'"
        cls.linux = cls.enterClassContext(Guest())
        cls.data = cls.linux.home / "data"
        cls.data.write_bytes(random.Random(1).randbytes(8 * MIB))
        cls.images = [cls.linux.home / name for name in ("ext4.img", "raw.img")]
        for image in cls.images:
            cls.linux.succeed("truncate", "-s", "64M", image)
        disks = [f"--disk=host3={image}" for image in cls.images]
        cls.linux.boot(
            "linux",
            "--topology",
            "fat-tree:4,2",
            "--sm",
            "opensm",
            *disks,
            kernel=LINUX_6_12,
            node="host2",
        )
        cls.vfio = cls.linux.neighbour("vfio", node="host4")
        cls.linux.run("modprobe -a ib_srp sd_mod sg ext4")

    def log_in(self, name, options=""):
        """Returns the block device of the controller that has this name."""
        self.linux.run(f"lists() {{ {self.ibsrpdm} | grep -q {name}; }}; await lists")
        guid = find(rf"GUID: +(\w+)\n(?:.*\n){{4}} +ID: +{name}", self.linux.run(self.ibsrpdm))
        target = find(f"^(id_ext.*ioc_guid={guid}.*)$", self.linux.run(f"{self.ibsrpdm} -c"))
        self.linux.run(f"echo -n {target}{options} >{ADD_TARGET}")
        disk = f"grep -l {guid[1:]} /sys/block/*/device/wwid"
        self.linux.run(f"has_disk() {{ {disk}; }}; await has_disk")
        device = "/dev/" + find(r"/sys/block/(\w+)/", self.linux.run(disk))
        self.linux.run(f"await test -b {device}")
        return device

    def log_out(self):
        self.linux.run(
            "for port in $(find /sys/class/srp_remote_ports -type l); do echo 1 >$port/delete; done"
        )
        self.linux.run("has_none() { ! ls /sys/class/scsi_host/*; }; await has_none")

    def tearDown(self):
        self.log_out()
        self.assertNotRegex(self.linux.run("dmesg"), "WARNING|BUG|Call Trace|I/O error|abort")
        # ib_srp survives a registration that the card refuses, by logging in again.
        self.assertNotIn("memory window error", str(self.linux.status()["explanations"]))

    def test_files_are_whole_after_a_cable_pull_and_a_new_login(self):
        run, uhca = self.linux.run, self.linux.uhca
        disk = self.log_in("ext4.img", ",tl_retry_count=2")
        rport = "$(echo /sys/class/srp_remote_ports/*)"
        run(f"echo off >{rport}/fast_io_fail_tmo && echo 1 >{rport}/reconnect_delay")
        run(f"mkfs.ext4 -q {disk} && mount {disk} /mnt && cp {self.data} /mnt/before && sync")

        # A long cable stretches the copy, so that the pull cannot come too late.
        before = self.images[0].stat().st_blocks
        uhca("link", "fault", "host2", "--delay", "100ms")
        run(f"dd if={self.data} of=/mnt/during bs=256K oflag=direct conv=fsync status=none & dd=$!")
        until("some is written", lambda: self.images[0].stat().st_blocks > before)
        uhca("link", "down", "host2")
        uhca("link", "fault", "host2", "--clear")
        run(f"await grep -q blocked {rport}/state && kill -0 $dd")
        uhca("link", "up", "host2")
        run("wait $dd && umount /mnt")
        self.assertIn("reconnect succeeded", run("dmesg"))

        self.log_out()
        disk = self.log_in("ext4.img")
        run(f"mount {disk} /mnt && cmp {self.data} /mnt/before && cmp {self.data} /mnt/during")
        run("umount /mnt")
        self.linux.succeed("e2fsck", "-fn", self.images[0])
        self.linux.succeed("debugfs", "-R", "dump during copy", self.images[0])
        self.linux.succeed("cmp", "copy", self.data)

    def test_sg3_utils_and_long_commands(self):
        run = self.linux.run
        disk = self.log_in(
            "raw.img", ",cmd_sg_entries=1,allow_ext_sg=1,sg_tablesize=2048,max_sect=16384"
        )
        for command, expected in (
            ("sg_inq -d", r"Vendor identification: uhca[\s\S]*SRP[\s\S]*SBC-3"),
            ("sg_vpd -a", r"Unit serial number: 3202\w{12}[\s\S]*NAA[\s\S]*Non-rotating"),
            ("sg_readcap -l", "Number of logical blocks=131072"),
            ("sg_luns", "Lun list length = 8"),
            ("sg_modes -a", r"DpoFua=1[\s\S]*Caching[\s\S]*Control"),
            ("sg_opcodes", r"Synchronize cache\(16\)"),
            ("sg_requests", "No Sense"),
        ):
            self.assertRegex(run(f"{command} {disk}"), expected)
        for command in ("sg_turs", "sg_sync", "sg_verify -c 2048", "sg_senddiag -t"):
            run(f"{command} {disk}")
        # These are sg3_utils' statuses for an unknown command and for a block out of range.
        run(f"sg_unmap -f -l 0 -n 1 {disk}", status=9)
        run(f"sg_verify -l 131072 {disk}", status=22)
        self.assertIn(
            "Write cache: enabled, read cache: enabled, supports DPO and FUA", run("dmesg")
        )

        run(f"echo 4096 >/sys/block/{disk[5:]}/queue/max_sectors_kb && sg_reset -d {disk}")
        run(f"dd if={self.data} of={disk} bs=4M iflag=fullblock oflag=direct status=none")
        self.assertEqual(run(f"cat /sys/block/{disk[5:]}/stat").split()[4], "2", "commands")
        run(f"dd if={disk} bs=4M count=2 iflag=direct status=none | cmp - {self.data}")
        self.linux.succeed("cmp", "-n", 8 * MIB, self.data, self.images[1])

    def test_a_unit_on_a_card_behind_vfio(self):
        self.vfio.run(f"truncate -s 8M /run/vfio.img && '{UHCA}' down")
        self.vfio.run(f"'{UHCA}' up --vfio {CARD} --disk $(hostname)=/run/vfio.img")
        disk = self.log_in("vfio.img")
        self.linux.run(f"dd if={self.data} of={disk} bs=1M oflag=direct conv=fsync status=none")
        self.vfio.run(f"cmp {self.data} /run/vfio.img")
        self.linux.run(f"cmp {self.data} {disk}")

    def test_a_guest_cannot_have_the_units_card(self):
        refusal = self.linux.refusal("vm", "--driver", "linux", "--node", "host3", "--", "true")
        self.assertIn("host3 serves a --disk", refusal)


if __name__ == "__main__":
    unittest.main()
