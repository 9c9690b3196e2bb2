"""uhca status --watch: as JSON, into a pipe and on a terminal."""

import json
import os
import re
import select
import signal
import subprocess
import termios
import unittest

from harness import PATIENCE, Case, await_line, finish

ENTER, LEAVE = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"
WATCH = ("status", "--watch", "--interval", "20ms")


class Appending(Case):
    def watch(self, *words):
        self.watcher = self.start(self.command, *WATCH, *words)
        return await_line(self.watcher)

    def view_with(self, pattern):
        return json.loads(await_line(self.watcher, pattern))

    def test_rates_add_up_to_the_traffic(self):
        self.up()
        first, _ = self.pair()
        self.assertEqual(json.loads(self.watch("--json", "host0"))["ports"], [])
        self.assertEqual(first.complete("write"), "success")
        view = self.view_with("sent_bytes")
        (port,) = view["ports"]
        self.assertEqual((port["node"], port["port"]), ("host0", 1))
        sent = port["sent_bytes_per_second"] * view["seconds"]
        self.assertTrue(256 << 10 < sent < 260 << 10, sent)

    def test_only_new_errors_count_and_a_reset_is_no_negative_rate(self):
        self.up()
        self.uhca("node", "set", "host1:1", "symbol_error=10", "port_xmit_data=1000000")
        self.watch("--json")
        self.uhca("node", "set", "host1:1", "symbol_error=13")
        self.assertEqual(
            self.view_with("new_errors")["ports"][0]["new_errors"], {"symbol_error": 3}
        )
        self.uhca("node", "set", "host1:1", "symbol_error=1", "port_xmit_data=25")
        view = self.view_with("new_errors")
        self.assertEqual(view["ports"][0]["new_errors"], {"symbol_error": 1})
        sent = view["ports"][0]["sent_bytes_per_second"] * view["seconds"]
        self.assertTrue(99 < sent < 200, sent)

    def test_changes_are_told_by_cause(self):
        self.up("--topology", "fat-tree:4,2")
        self.assertRegex(self.watch(), r"^\d\d:\d\d:\d\d  8 hosts, 6 switches; 32 of 32 ports")
        for command, event in (
            ("node off spine0", "spine0 is off: 4 links down"),
            ("link remove host7:1", "host7:1 - leaf3:2 was removed"),
            ("link add host7:1 leaf3:2", "host7:1 - leaf3:2 was added"),
            ("node set host1 description=x\x1by", 'host1 is now described as "x?y"'),
            ("node on spine0", "cleared: spine0 is off: 4 links down"),
        ):
            self.uhca(*command.split())
            self.assertEqual(await_line(self.watcher, "^  (?!.*new errors)"), f"  {event}")

    def test_each_reboot_of_a_switch_is_one_event(self):
        self.up("--topology", "fat-tree:8,2")
        self.watch("--json")
        for _ in range(2):
            self.uhca("node", "reboot", "spine1")
            events = self.view_with('"link_downed"')["events"]
            (event,) = (each for each in events if each["kind"] == "errors")
            self.assertIn("spine1 may have restarted", event["text"])

    def test_a_new_manager(self):
        self.up(sm="none")
        self.watch()
        self.start_on("host1", "opensm -f opensm.log")
        await_line(self.watcher, r"the SM is now external on host1, LID \d+ \(was none\)")

    def test_it_ends_with_the_fabric(self):
        self.up()
        self.watcher = self.start(self.command, "status", "--watch", "--interval", "3600")
        await_line(self.watcher)
        self.uhca("down")
        self.assertIn(f"uhca: the fabric in {self.directory} has gone\n", finish(self.watcher, 125))

    def test_count(self):
        self.up()
        self.assertEqual(len(self.uhca(*WATCH, "--json", "--count", "3").splitlines()), 3)

    def test_refusals(self):
        self.up()
        for words, cause in (
            *(
                (f"--watch --interval={bad}", "such as 2")
                for bad in ("0", "-1", "nan", "1h", "1e9")
            ),
            ("--watch --count 0", "from 1"),
            ("--interval 1", "needs --watch"),
            ("--watch --prometheus", "choose one"),
            ("--json --prometheus", "choose one"),
            ("--watch --svg a.svg", "choose one"),
            ("--watch nobody", "no node matches"),
        ):
            self.assertIn(cause, self.refusal("status", *words.split()))


class OnATerminal(Case):
    def watch(self, *words):
        self.terminal, self.line = os.openpty()
        self.addCleanup(os.close, self.terminal)
        self.addCleanup(os.close, self.line)
        termios.tcsetwinsize(self.line, (8, 40))
        self.settings = termios.tcgetattr(self.line)
        command = (self.command, "status", "--watch", *words)
        watcher = subprocess.Popen(
            command,
            env=self.environment,
            stdout=self.line,
            stderr=self.line,
            process_group=0,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.enterContext(watcher)
        self.addCleanup(watcher.kill)
        self.unread = ""
        self.read_past(re.escape(ENTER))
        return watcher

    def read_past(self, pattern):
        while not (match := re.search(pattern, self.unread)):
            self.assertTrue(select.select([self.terminal], [], [], PATIENCE)[0], self.unread)
            self.unread += os.read(self.terminal, 1 << 16).decode()
        self.unread = self.unread[match.end() :]
        return match[0]

    def whole_frame(self, words):
        frame = self.read_past(rf"\x1b\[H(?:(?!\x1b\[H)[\s\S])*{words}[\s\S]*?(?=\x1b\[H)")
        return re.sub(r"\x1b\[[HK]|\r", "", frame).split("\n")

    def test_it_fits_the_window(self):
        self.up("--topology", "fat-tree:8,2")
        self.uhca("link", "down", *(f"host{n}" for n in range(20)))
        watcher = self.watch("--interval", "20ms")
        lines = self.whole_frame("Problems")
        self.assertEqual((len(lines), max(map(len, lines))), (8, 40))
        termios.tcsetwinsize(self.line, (30, 100))
        watcher.send_signal(signal.SIGWINCH)
        self.uhca("node", "off", "spine0")
        lines = self.whole_frame("Events")
        self.assertEqual(len(lines), 30)
        self.assertRegex("\n".join(lines), r"newest first\n  [\d:]{8}  spine0 is off")

    def test_signals_leave_the_terminal_as_it_was(self):
        self.up()
        for number in (signal.SIGINT, signal.SIGTERM):
            watcher = self.watch("--interval", "3600")
            watcher.send_signal(signal.SIGTSTP)
            self.read_past(re.escape(LEAVE))
            self.assertTrue(os.WIFSTOPPED(os.waitpid(watcher.pid, os.WUNTRACED)[1]))
            watcher.send_signal(signal.SIGCONT)
            self.read_past(re.escape(ENTER) + r"[\s\S]*2 hosts")
            watcher.send_signal(number)
            self.read_past(re.escape(LEAVE) + r"\Z")
            self.assertEqual(watcher.wait(PATIENCE), -number)
            self.assertEqual(termios.tcgetattr(self.line), self.settings)

    def test_the_fabrics_end_is_told_on_the_first_screen(self):
        self.up()
        watcher = self.watch()
        self.uhca("down")
        self.read_past(re.escape(LEAVE) + "uhca: the fabric in .* has gone")
        self.assertEqual(watcher.wait(PATIENCE), 125)


if __name__ == "__main__":
    unittest.main()
