"""iproute2's `rdma` shows a node's device, objects and counters, by way of RDMA netlink."""

import json
import unittest

from harness import Case, await_line, finish, kill_daemon, until

DEVICE = "/sys/class/infiniband/uhca0"

# This is the start of each program that speaks netlink by itself.
SPEAKER = """
import ctypes, errno, os, select, socket, struct, sys
NETLINK_RDMA, ERROR, DONE, REQUEST, ACK, DUMP = 20, 2, 3, 1, 4, 0x300
GET, PORT_GET, QP_GET, MR_GET = (5 << 10 | command for command in (1, 5, 10, 13))
DEVICE, PORT, LQPN = 1, 3, 21
link = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_RDMA)
link.bind((0, 0))
def number(kind, value): return struct.pack("HHI", 8, kind, value)
def query(kind, flags, body=b""):
    return struct.pack("IHHII", 16 + len(body), kind, flags, 7, 0) + body
def answer():
    message, sender = link.recvfrom(4096)
    length, kind, _, _, port_id, error = struct.unpack_from("IHHIIi", message)
    assert (length, sender, port_id) == (len(message), (0, 0), link.getsockname()[0])
    return {ERROR: errno.errorcode.get(-error, "ok"), DONE: "done"}.get(kind, "data")
def attempt(call):
    try: call()
    except OSError as error: print(errno.errorcode[error.errno])
"""


class RdmaToolTest(Case):
    def setUp(self):
        super().setUp()
        self.up()

    def rdma(self, words, node="host0"):
        return json.loads(self.on(node, f"rdma -d -j {words}"))

    def of(self, pid, kind):
        return [each for each in self.rdma(f"resource show {kind}") if each.get("pid") == pid]

    def sysfs(self, file):
        return self.on("host0", f"cat {DEVICE}/{file}").strip()

    def speaker(self, script):
        return self.start(self.command, "run", "--", "/usr/bin/python3", "-uc", SPEAKER + script)

    def test_the_device(self):
        (device,) = self.rdma("dev")
        self.assertEqual(self.rdma("dev show uhca0"), [device])
        self.assertEqual((device["ifname"], device["node_type"]), ("uhca0", "ca"))
        self.assertEqual(device["fw"], self.sysfs("fw_ver"))
        self.assertEqual(device["node_guid"], self.sysfs("node_guid"))
        self.assertNotEqual(device["node_guid"], self.rdma("dev", "host1")[0]["node_guid"])
        self.assertIn("XRC", device["caps"])
        self.assertEqual(self.on("host0", "rdma system"), "netns shared copy-on-fork on\n")

    def test_the_link_follows_the_cable(self):
        (link,) = self.rdma("link show uhca0/1")
        self.assertEqual((link["state"], link["physical_state"]), ("ACTIVE", "LINK_UP"))
        self.assertEqual(link["subnet_prefix"], "fe80:0000:0000:0000")
        for name in ("lid", "sm_lid"):
            self.assertEqual(hex(link[name]), self.sysfs(f"ports/1/{name}"))
        self.uhca("link", "down", "host0:1")
        self.assertEqual(self.rdma("link")[0]["state"], "DOWN")

    def test_the_daemons_objects_are_the_kernels(self):
        lines = self.on("host0", "rdma resource show qp link uhca0/1")
        self.assertRegex(lines, r"lqpn 0 type SMI state RTS sq-psn \d+ comm \[uhca\]")
        self.assertRegex(lines, r"lqpn 1 type GSI state RTS sq-psn \d+ comm \[uhca\]")

    def test_a_programs_objects(self):
        first, second = self.pair()
        first.do("srq")
        kinds = ("ctx", "pd", "cq", "qp", "mr", "srq")
        (context,), (pd,), (cq,), (qp,), (mr,), (srq,) = (
            self.of(first.process.pid, kind) for kind in kinds
        )
        self.assertEqual((qp["lqpn"], qp["rqpn"], qp["port"]), (first.qp, second.qp, 1))
        self.assertEqual((qp["type"], qp["state"], qp["comm"]), ("RC", "RTS", "puppet"))
        self.assertEqual((int(mr["rkey"], 16), mr["mrlen"]), (first.key, 256 << 10))
        self.assertEqual((cq["cqe"], cq["users"], pd["users"], srq["type"]), (63, 2, 3, "BASIC"))
        self.assertEqual({each["pdn"] for each in (qp, mr, srq)}, {pd["pdn"]})
        self.assertEqual({each["ctxn"] for each in (pd, cq)}, {context["ctxn"]})

        for words, found in (
            (f"qp link uhca0/1 lqpn {first.qp}", [qp]),
            ("qp link uhca0/1 type RC", [qp]),
            ("qp link uhca0/1 lqpn 77777", []),
            (f"cq dev uhca0 cqn {cq['cqn']}", [cq]),
            (f"mr dev uhca0 mrn {mr['mrn']}", [mr]),
            (f"pd dev uhca0 pid {first.process.pid}", [pd]),
            (f"ctx dev uhca0 ctxn {context['ctxn']}", [context]),
            (f"srq dev uhca0 srqn {srq['srqn']}", [srq]),
        ):
            self.assertEqual(self.rdma(f"resource show {words}"), found, words)
        (summary,) = self.rdma("resource")
        for kind in (*kinds, "cm_id"):
            self.assertEqual(summary[kind], len(self.rdma(f"resource show {kind}")), kind)

        first.process.kill()
        until("its objects are gone", lambda: self.rdma("resource")[0]["qp"] == summary["qp"] - 1)

    def test_shared_receive_queues_and_xrc(self):
        plain = self.serve("host0", "ibv_srq_pingpong -q 3")[0].pid
        numbers = [qp["lqpn"] for qp in self.of(plain, "qp")]
        self.assertEqual(len(numbers), 3)
        for number in numbers:
            found = self.rdma(f"resource show srq dev uhca0 lqpn {number}")
            self.assertEqual([srq["pid"] for srq in found], [plain])
        xrc = self.serve("host0", "ibv_xsrq_pingpong")[0].pid
        self.assertEqual({qp["type"] for qp in self.of(xrc, "qp")}, {"XRC_INI", "XRC_TGT"})
        cqs = [cq["cqn"] for cq in self.of(xrc, "cq")]
        self.assertIn(self.of(xrc, "srq")[0]["cqn"], cqs)

    def test_rdma_cm_identifiers(self):
        server = self.start_on("host0", "rping -s -p 7000").pid
        until("rping listens", lambda: self.of(server, "cm_id"))
        (listener,) = self.rdma("resource show cm_id link uhca0/-")
        self.assertEqual((listener["state"], listener["src-addr"]), ("LISTEN", "0.0.0.0:7000"))
        await_line(self.start_on("host1", "stdbuf -oL rping -c -v -a 198.19.0.1 -p 7000"), "ping")
        (accepted,) = self.rdma("resource show cm_id link uhca0/1")
        (client,) = self.rdma("resource show cm_id", "host1")
        self.assertEqual((accepted["state"], accepted["qp-type"]), ("CONNECT", "RC"))
        self.assertEqual(accepted["lqpn"], self.of(server, "qp")[0]["lqpn"])
        self.assertEqual((client["ps"], client["dst-addr"]), ("TCP", "198.19.0.1:7000"))
        self.assertEqual(accepted["dst-addr"], client["src-addr"])

    def test_the_counters_are_those_in_sysfs(self):
        first, second = self.pair()
        self.check_transfers(second, first)
        (counters,) = self.rdma("statistic show link uhca0/1")
        self.assertEqual((counters.pop("ifname"), counters.pop("port")), ("uhca0", 1))
        self.assertEqual((counters["rx_write_requests"], counters["rx_atomic_requests"]), (1, 1))
        files = self.on("host0", f"grep -r . {DEVICE}/ports/1/hw_counters --exclude lifespan")
        in_sysfs = dict(line.rpartition("/")[2].split(":") for line in files.split())
        self.assertEqual({name: str(value) for name, value in counters.items()}, in_sysfs)
        self.assertIn("mode qp auto off", self.on("host0", "rdma statistic qp mode"))
        for words in ("qp show", "mode supported"):
            self.assertEqual(self.on("host0", f"rdma statistic {words}"), "")

    def test_nothing_can_be_changed(self):
        for words in (
            "dev set uhca0 name other",
            "link delete uhca0",
            "link add rxe0 type rxe netdev lo",
            "system set netns exclusive",
            "statistic qp set link uhca0/1 auto type on",
        ):
            self.assertIn("Operation not supported", self.on("host0", f"rdma {words}", None))

    def test_thousands_of_objects_wait_for_a_slow_reader(self):
        puppet = self.puppet("host0")
        puppet.do("register-stack 5000")
        script = """
link.send(query(MR_GET, REQUEST | DUMP, number(DEVICE, 0)))
select.select([link], [], [])
print("asked")
input()
print(len(list(iter(answer, "done"))))
"""
        reader = self.speaker(script)
        await_line(reader, "asked")
        regions = self.rdma("resource show mr")
        self.assertEqual(len({mr["rkey"] for mr in regions if "pid" in mr}), 5001)
        self.assertEqual(self.of(puppet.process.pid, "pd")[0]["users"], 5002)
        puppet.process.kill()
        print(file=reader.stdin, flush=True)
        self.assertEqual(int(finish(reader)), len(regions))

    def test_malformed_requests_get_errors(self):
        script = """
device = number(DEVICE, 0)
for request in (
    b"x",
    query(GET, REQUEST, device)[:-1],
    bytes(16),
    query(GET, REQUEST),
    query(GET, REQUEST, number(DEVICE, 1)),
    query(GET, REQUEST, struct.pack("HHI", 5, DEVICE, 0)),
    query(GET, REQUEST, device + struct.pack("HH", 200, PORT)),
    query(GET, REQUEST, device + struct.pack("HH", 0, PORT)),
    query(PORT_GET, REQUEST, device + number(PORT, 0)),
    query(PORT_GET, REQUEST, device + number(PORT, 257)),
    query(GET + 900, REQUEST, device),
    query(4 << 10 | 1, REQUEST, device),
    query(QP_GET, REQUEST, device + number(LQPN, 77777)),
):
    link.send(request)
    print(answer())
attempt(lambda: link.send(bytes(1 << 20)))
link.sendmsg([query(GET, REQUEST | ACK, device), query(PORT_GET, REQUEST | DUMP, device)])
print(*(answer() for _ in range(4)))
link.setblocking(False)
attempt(answer)
attempt(lambda: [os.write(link.fileno(), query(GET, REQUEST, device)) for _ in range(100_000)])
"""
        rest = "ENOENT EMSGSIZE data ok data done EAGAIN ENOBUFS".split()
        self.assertEqual(finish(self.speaker(script)).split(), ["EINVAL"] * 12 + rest)

    def test_the_end_of_the_daemon_is_not_the_end_of_an_answer(self):
        reader = self.speaker("print('open'); attempt(answer); attempt(lambda: link.send(b'x'))")
        await_line(reader, "open")
        kill_daemon(self.status()["daemon_pid"])
        self.assertEqual(finish(reader).split(), ["ECONNRESET"] * 2)

    def test_a_program_that_has_libibverbs_is_sent_to_sysfs(self):
        script = """
ctypes.CDLL("libibverbs.so.1")
attempt(lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_RDMA))
"""
        self.assertEqual(finish(self.speaker(script)), "EPROTONOSUPPORT\n")


if __name__ == "__main__":
    unittest.main()
