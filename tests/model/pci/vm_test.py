"""The model as a PCI card, under Linux's mlx5 drivers and under ours.

usage: vm_test.py [PART-OF-A-NAME...]

A boot is slow, so each class boots once, and its tests run in the order of the file.
"""

import io
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from guest import CARD, LINUX_6_12, PATIENCE_SECONDS, Guest
from harness import BUILD, built, find, free_port, install, public_directory

TESTS = Path(__file__).resolve().parents[2]
UHCA = built("uhca")
DIRECT_TEST = built("direct_test")
RC_PEER = built("rc_peer")
TOUR = built("tour")

# The tests of verbs_test that cannot pass on Linux's driver.
NOT_FOR_LINUX = (
    # Linux gives a thread domain only to a card with BlueFlame.
    "*ThreadDomain*",
    # rdma-core 44's mlx5 provider crashes on destroying a QP from ibv_open_qp.
    "Xrc.*AnOpenedQp*",
    # Linux has no command that takes a QP from RTS to SQD.
    "Drain.*",
)

# VFIO pins its pages.
NOT_FOR_VFIO = ("Paging.*",)


def check_verbs(guest, driver):
    left_out = ":".join(NOT_FOR_LINUX if driver == "linux" else NOT_FOR_VFIO)
    command = f"'{BUILD}/tests/verbs/verbs_test' --gtest_filter='-{left_out}'"
    # The kernel rightly logs the mistakes that these tests make on purpose.
    guest.run("dmesg -x --read-clear >>/tmp/kernel-log")
    output = guest.run(command + " --gtest_brief=1 && dmesg --clear")
    assert int(find(r"PASSED +\] (\d+)", output)) > 60 and "SKIPPED" not in output, output
    if driver == "vfio":
        assert "ODP_SUPPORT" not in guest.run("ibv_devinfo -v")
        return
    # Linux has resolved page faults of each type, and has refused some of each but an SRQ's.
    answers = [line for line in guest.trace() if line.startswith("PAGE_FAULT_RESUME")]
    types = {(number_in(line, "page_fault_type"), number_in(line, "error")) for line in answers}
    assert types >= {(0, 0), *itertools.product((1, 2, 3, 4, 6), (0, 1))}, types


def number_in(command, field):
    """The trace leaves out a field that is zero."""
    found = re.search(rf" {field}=(\w+)", command)
    return int(found[1], 0) if found else 0


def check_kernel_files(guest, wanted):
    """Linux does what the tests expect of a strict process."""
    command = f"UHCA_STRICT=1 '{built('portable_test')}' --gtest_filter='{wanted}'"
    # The kernel rightly logs the use of a channel after fork.
    guest.run("dmesg -x --read-clear >>/tmp/kernel-log")
    output = guest.run(command + " --gtest_brief=1 && dmesg --clear")
    assert int(find(r"PASSED +\] (\d+)", output)) > 10, output


class EitherDriver:
    """The fabric has no subnet manager but the one that the guest runs."""

    @classmethod
    def setUpClass(cls):
        cls.guest = cls.enterClassContext(Guest())
        cls.guest.boot(cls.driver, "--sm", "none")
        cls.state_at_boot = cls.guest.run("ibv_devinfo")
        cls.guest.run("opensm -f /tmp/opensm.log -d2 </dev/null >/dev/null & opensm=$!")
        cls.guest.run("await grep -qs 'SUBNET UP' /tmp/opensm.log")

    def pair(self, command, success):
        with self.subTest(command):
            output = self.guest.run("pair " + command)
            self.assertRegex(output, success)
            self.assertNotIn("invalid data", output)

    def test_opensm_in_the_guest_brings_the_subnet_up(self):
        self.assertIn("PORT_INIT", self.state_at_boot)
        self.assertRegex(self.guest.run("ibv_devinfo"), rf"(?s){self.device}.*4119.*PORT_ACTIVE")
        self.assertIn("PORT_ACTIVE", self.guest.on("host1", "ibv_devinfo"))
        self.assertIn("SMINFO_MASTER", self.guest.on("host1", "sminfo"))

    def trade_with_outside(self, program, arguments=""):
        """Runs it in the guest and on our driver outside. Returns what else the latter said."""
        outside = self.guest.outside(f"{program} {arguments}")
        said = []

        def pass_inwards():
            for line in outside.stdout:
                (self.guest.type if line.startswith("@peer") else said.append)(line)
            if outside.wait() != 0:
                self.guest.type("# the other end has gone")

        inwards = threading.Thread(target=pass_inwards)

        def pass_outwards(line):
            if inwards.ident is None:
                inwards.start()
            if line.startswith("@peer") and outside.poll() is None:
                print(line, end="", file=outside.stdin, flush=True)

        try:
            self.guest.run(f"'{program}' {arguments}", on_line=pass_outwards)
        finally:
            outside.stdin.close()
        inwards.join()
        self.assertEqual(outside.wait(), 0, said)
        return "".join(said)

    def test_rc_traffic_with_our_driver_outside(self):
        self.assertEqual(self.trade_with_outside(RC_PEER), "")

    def test_stock_pingpong_with_our_driver_outside(self):
        command = f"ibv_rc_pingpong -c -n 20 -p {free_port()}"
        outside = self.guest.outside(command)
        self.assertIn("20 iters in", self.guest.run(f"await {command} 10.0.2.2"))
        output = outside.communicate()[0]
        self.assertIn("20 iters in", output)
        self.assertNotIn("invalid data", output)

    def test_the_card_s_sensors_answer_in_band(self):
        self.guest.uhca("node", "set", "host0", "temperature=61")
        words = ("health", "--node", "host1", "--timeout", "10000", "--all")
        self.assertRegex(self.guest.uhca(*words), r"host0 +\d+ +61 25 +8000 8000 +ok ok")
        # Linux hands baseboard management to no firmware.
        readings = "- " if self.driver == "linux" else "61 "
        self.assertRegex(
            self.guest.uhca(*words, "--source", "baseboard"), rf"host0 +\d+ +{readings}"
        )

    def test_pingpongs(self):
        for program in (
            "rc_pingpong -c",
            "rc_pingpong -c -e",
            "uc_pingpong -c",
            "ud_pingpong -c",
            "srq_pingpong -c -q 2",
        ):
            self.pair(f"ibv_{program} -n 10 -r 20", "10 iters in")

    def test_perftest(self):
        for operation in ("send", "write", "read", "atomic"):
            self.pair(f"ib_{operation}_bw -F -n 20 -t 8", r"#bytes.*\n +(65536|8) +20 ")

    def test_device_neutral_verbs(self):
        check_verbs(self.guest, self.driver)


class Linux(EitherDriver, unittest.TestCase):
    driver = "linux"
    device = "mlx5_0"

    def raise_ib0(self):
        self.guest.run("/sbin/modprobe ib_ipoib && ip address add 198.19.0.1/24 dev ib0")
        self.addCleanup(self.guest.run, "/sbin/rmmod ib_ipoib")
        self.guest.run("ip link set ib0 up && await grep -q 1 /sys/class/net/ib0/carrier")

    def test_perftest_on_demand(self):
        self.pair("ib_write_bw -F -n 20 -t 8 --odp", r"#bytes.*\n +65536 +20 ")

    def test_dc_with_rdma_core_s_provider(self):
        # The kernel rightly logs the mistakes that these tests make on purpose.
        self.guest.run("dmesg -x --read-clear >>/tmp/kernel-log")
        output = self.guest.run(f"'{DIRECT_TEST}' --gtest_filter='Dc.*' && dmesg --clear")
        self.assertGreater(int(find(r"PASSED +\] (\d+)", output)), 10)

    def test_dc_traffic_with_our_driver_outside(self):
        said = self.trade_with_outside(DIRECT_TEST, "--gtest_filter=DcWithAGuest.*")
        self.assertIn("PASSED  ] 1 test", said)

    def test_dc_perftest_with_our_driver_outside(self):
        for operation in ("send", "read"):
            command = f"ib_{operation}_bw -c DC -b -F -n 20 -t 8 -p {free_port()}"
            outside = self.guest.outside(command)
            self.assertRegex(self.guest.run(f"await {command} 10.0.2.2"), r"\n +65536 +20 ")
            self.assertRegex(outside.communicate()[0], r"\n +65536 +20 ")

    def test_rping_between_linux_s_cm_and_ours(self):
        self.raise_ib0()
        # A host with no namespace has no kernel behind its ib0, but it answers pings.
        self.guest.run("ping -c 1 -w 60 198.19.0.2")
        rping = "rping -V -v -C 5 -S 3000"

        server = self.guest.outside(f"{rping} -s -a 198.19.0.2")
        self.assertIn("rdma-ping-4", self.guest.run(f"await {rping} -c -a 198.19.0.2"))
        self.assertIn("rdma-ping-4", server.communicate()[0])

        self.guest.run(f"stdbuf -oL {rping} -d -s -a 198.19.0.1 >/tmp/rping & server=$!")
        self.guest.run("await grep -qs rdma_listen /tmp/rping")
        client = self.guest.outside(f"{rping} -c -a 198.19.0.1")
        self.assertIn("rdma-ping-4", client.communicate()[0])
        self.assertEqual(client.returncode, 0)
        self.guest.run("wait $server")

    def test_rdma_cm_umad_and_sysfs_are_as_ours(self):
        self.raise_ib0()
        check_kernel_files(self.guest, "-Issm.*")  # OpenSM holds issm.

    def test_doctor_says_how_to_take_the_card_from_the_kernel(self):
        output = self.guest.run(f"'{UHCA}' doctor", status=1)
        self.assertIn("bound to mlx5_core", output)
        self.assertIn(f"echo {CARD} | sudo tee /sys/bus/pci/devices/{CARD}/driver/unbind", output)
        self.assertIn(
            "bound to mlx5_core", self.guest.run(f"'{UHCA}' up --vfio {CARD}", status=125)
        )

    def test_doctor_passes_over_a_card_that_is_too_old(self):
        script = f"""cd /sys/bus/pci/devices && mount -t tmpfs cards . && cd "$PWD" &&
            mkdir {CARD} && echo 0x15b3 >{CARD}/vendor && echo 0x1015 >{CARD}/device &&
            "{UHCA}" doctor"""
        output = self.guest.run(f"unshare --mount sh -c '{script}'", status=1)
        self.assertIn("there is no ConnectX-5, -6 or -7;", output)

    def test_modules_load_and_unload_with_no_warning(self):
        self.guest.run("kill $opensm; wait $opensm; /sbin/rmmod mlx5_ib mlx5_core")
        self.assertEqual(self.guest.trace()[-1], "DISABLE_HCA ->")
        self.assertEqual(self.guest.kernel_warnings(), [])

    def test_a_software_fabric_where_only_declared_tracers_may_trace(self):
        self.guest.run("echo 1 >/proc/sys/kernel/yama/ptrace_scope")
        with public_directory() as stage:
            output = self.guest.run(
                f"UHCA_BUILD='{BUILD}' UHCA_INSTALLED='{install(stage / 'prefix')}' "
                f"PYTHONPATH='{TESTS}/support:{TESTS}/packaging' "
                f"/usr/bin/python3 -B '{TESTS}/model/pci/yama_in_guest.py' </dev/null"
            )
        self.assertIn("Ran 1 test", output)

    def test_pyverbs_on_a_software_fabric_with_huge_pages(self):
        stock = TESTS / "verbs/stock"
        self.guest.run("echo 48 >/proc/sys/vm/nr_hugepages")
        output = self.guest.run(
            f"env -u UHCA_FABRIC '{UHCA}' run --sm static -- /usr/bin/python3 -B "
            f"'{stock}/pyverbs_suite.py' --only "
            f"'{stock}/pyverbs-passing-with-huge-pages.txt' </dev/null"
        )
        self.assertIn("3 passed", output)


class Vfio(EitherDriver, unittest.TestCase):
    driver = "vfio"
    device = "uhca0"

    def test_a_killed_client_leaves_no_object_and_no_pinned_page(self):
        self.guest.run("sleep 1")  # for the daemon to clear up after the last test
        objects, pages = self.guest.live_objects(), int(self.guest.run("pinned_pages"))
        self.guest.run("echo 3 >/proc/sys/vm/nr_hugepages")
        self.guest.run(f"'{RC_PEER}' hold >/tmp/held & held=$!; await grep -qs holding /tmp/held")
        self.assertEqual(
            (self.guest.live_objects() - objects).keys(), {"UAR", "PD", "MKEY", "CQ", "QP"}
        )
        self.assertGreater(int(self.guest.run("pinned_pages")), pages + 290)
        self.assertRegex(self.guest.run("cat /proc/meminfo"), r"HugePages_Free: +2\n")
        self.guest.run(f"kill -9 $held; await has_pinned {pages}")
        self.guest.run("await grep -q 'HugePages_Free: *3' /proc/meminfo")
        self.assertEqual(self.guest.live_objects(), objects)

    def test_ucx_builds_its_own_wqes(self):
        for test in ("tag_lat", "ucp_put_bw -s 100000"):
            self.pair(f"env UCX_TLS=rc_mlx5,ud_mlx5 ucx_perftest -n 20 -w 2 -t {test}", "Final:")

    def test_impact_refuses_real_cards(self):
        self.assertIn("drives real cards", self.guest.run(f"'{UHCA}' impact", status=125))

    def test_uhca_down_tears_the_card_down(self):
        self.guest.run(f"kill $opensm; wait $opensm; '{UHCA}' down && await has_pinned 0")
        self.assertEqual(self.guest.trace()[-1], "DISABLE_HCA ->")

    def test_selftest(self):
        self.guest.run(f"bare '{UHCA}' selftest --vfio 00:04.0 --report /tmp/report")
        self.assertIn("RTR2RTS_QP qpn=", self.guest.run("cat /tmp/report"))

    def test_doctor_s_cures_work_for_an_ordinary_user(self):
        self.guest.run(f"cp '{UHCA}' /run/uhca-copy; ulimit -l 64")
        output = self.guest.run("as_nobody /run/uhca-copy doctor", status=1)
        self.assertRegex(output, r"FAIL +memlock +64 KiB")
        self.guest.run(re.search(r'sudo (chown "\$USER" \S+)', output)[1].replace("$USER", "65534"))
        selftest = f"as_nobody /run/uhca-copy selftest --vfio {CARD} --report /dev/null"
        self.assertIn("memlock limit of 64 KiB", self.guest.run(selftest, status=1))
        self.guest.run("ulimit -l unlimited")
        self.assertIn("Ready", self.guest.run(f"as_nobody /run/uhca-copy doctor {CARD}"))
        self.guest.run(selftest)

    def test_removal_is_a_fatal_event_and_nothing_hangs(self):
        self.guest.run(f"'{UHCA}' up --vfio {CARD}")
        self.guest.run("stdbuf -oL ibv_asyncwatch >/tmp/events & watcher=$!")
        self.guest.run("await grep -qs 'async event FD' /tmp/events")
        self.guest.run(f"echo 1 >/sys/bus/pci/devices/{CARD}/remove & removal=$!")
        self.guest.run("await grep -q IBV_EVENT_DEVICE_FATAL /tmp/events")
        self.guest.run(f"kill $watcher; '{UHCA}' down && wait $removal")


class NewerKernel(unittest.TestCase):
    def check(self, driver):
        with Guest() as guest:
            guest.boot(driver, "--sm", "static", "--quirks", "cx7,clock=both", kernel=LINUX_6_12)
            self.assertRegex(guest.run("uname -r"), r"(?m)^6\.12\.")
            check_verbs(guest, driver)
            # With no subnet administrator the guest has no IPoIB, which rdma_cm's tests need.
            check_kernel_files(guest, "HeldFile.*:Duplicates.OfAUmadFile*:Issm.*")

    def test_verbs_on_linux_s_driver(self):
        self.check("linux")

    def test_verbs_on_vfio(self):
        self.check("vfio")


class Resets(unittest.TestCase):
    """VFIO cannot reset this card, and its firmware halts when asked for an XRC domain."""

    @classmethod
    def setUpClass(cls):
        cls.guest = cls.enterClassContext(Guest())
        cls.guest.boot("vfio", "--sm", "static", "--quirks", "no_reset,crash=ALLOC_XRCD")

    def check_that_a_new_daemon_works(self):
        self.guest.run(f"await '{UHCA}' up --vfio {CARD}")
        self.assertIn("5 iters in", self.guest.run("pair ibv_rc_pingpong -c -n 5"))

    def test_a_killed_daemon_s_card_is_taken_over(self):
        self.guest.run(f"! test -e /sys/bus/pci/devices/{CARD}/reset")
        daemon = json.loads(self.guest.run(f"'{UHCA}' status --json"))["daemon_pid"]
        self.guest.run(f"kill -9 {daemon}")
        self.check_that_a_new_daemon_works()

    def test_firmware_that_asks_for_a_reset_is_restarted(self):
        self.guest.run("stdbuf -oL ibv_asyncwatch >/tmp/events & watcher=$!")
        self.guest.run("await grep -qs 'async event FD' /tmp/events")
        self.guest.run(f"'{TOUR}' XRC", status=1)
        self.guest.run("await grep -q IBV_EVENT_DEVICE_FATAL /tmp/events")
        self.guest.run(f"kill $watcher; '{UHCA}' down")
        self.check_that_a_new_daemon_works()


class Command(unittest.TestCase):
    def test_streams_status_and_files_pass_through(self):
        """On a private fabric, with a card whose firmware is slow and short of pages."""
        script = """ibstat | grep -o Active; cat - given; echo changed >given
            head -c 300000 /dev/zero; echo "$1" >/dev/stderr; sleep 1000 & exit 7"""
        with tempfile.TemporaryDirectory() as directory:
            given = Path(directory, "given")
            given.write_text("a file\n")
            done = subprocess.run(
                [UHCA, "vm", "--driver", "linux", "--quirks", "late=200,pages=64,deferred", "--"]
                + ["sh", "-c", script, "sh", "it's $an argument"],
                cwd=directory,
                env={**os.environ, "PATH": "/usr/bin:/bin"},  # an ordinary user's, with no ibstat
                input="a line\n",
                capture_output=True,
                text=True,
                timeout=PATIENCE_SECONDS,
                check=False,
            )
            self.assertEqual(given.read_text(), "a file\n")
        self.assertTrue(done.stderr.endswith("it's $an argument\n"), done.stderr)
        self.assertEqual(done.stdout.rstrip("\0"), "Active\na line\na file\n")
        self.assertEqual((done.stdout.count("\0"), done.returncode), (300000, 7))


def run_class(tests):
    names = [
        name for base in reversed(tests.__mro__) for name in vars(base) if name.startswith("test_")
    ]
    chosen = [
        name
        for name in names
        if any(part in f"{tests.__name__}.{name}" for part in sys.argv[1:] or [""])
    ]
    report = io.StringIO()
    result = unittest.TextTestRunner(report, verbosity=2).run(
        unittest.TestSuite(map(tests, chosen))
    )
    if chosen:
        print(report.getvalue(), flush=True)
    return result.wasSuccessful()


if __name__ == "__main__":
    with ThreadPoolExecutor(2) as guests:
        passed = list(guests.map(run_class, (Vfio, Linux, NewerKernel, Resets, Command)))
    sys.exit(0 if all(passed) else 1)
