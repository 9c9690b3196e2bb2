"""tshark decodes what the fabric captures."""

import subprocess
import unittest
from pathlib import Path

from harness import Case, built, find, free_port, until

# Wireshark guesses at what a payload holds, and then faults our test bytes for not being that.
GUESSES = ["rpcordma", "smb_direct", "smc", "iser", "nvme-rdma", "lnet", "infiniband_sdp", "fcoib"]


def dissect(capture: Path, *fields: str) -> list[dict[str, str]]:
    """Each packet's fields. Fails if Wireshark finds any packet malformed."""
    names = ["_ws.malformed", "frame.len", "_ws.col.Info", *(f"infiniband.{f}" for f in fields)]
    command = ["tshark", "-r", str(capture), "-T", "fields", *(f"-e{name}" for name in names)]
    command += [f"--disable-protocol={protocol}" for protocol in GUESSES]
    lines = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    keys = ["malformed", "length", "info", *fields]
    packets = [dict(zip(keys, line.split("\t"), strict=True)) for line in lines.splitlines()]
    assert not [packet for packet in packets if packet["malformed"]]
    return packets


class Captures(Case):
    def test_every_opcode(self) -> None:
        self.succeed(built("capture_opcodes"), "fabric.pcap")
        known = {
            "reth.dmalen": ("9000", {6, 10, 11, 12}),
            "atomiceth.swapdt": ("41", {19, 20}),
            "aeth.msn": ("77", {13, 15, 16, 17, 18}),
            "atomicacketh.origremdt": ("43", {18}),
        }
        packets = dissect(
            self.home / "fabric.pcap", "bth.opcode", "bth.psn", "lrh.pktlen", "bth.padcnt", *known
        )
        reliable = [*range(21), 22, 23]
        opcodes = [*reliable, *range(32, 44), 100, 101]
        opcodes += [transport + kind for transport in (160, 192) for kind in reliable]
        self.assertEqual([int(packet["bth.opcode"]) for packet in packets], opcodes)
        for psn, (opcode, packet) in enumerate(zip(opcodes, packets, strict=True)):
            self.assertEqual(int(packet["bth.psn"]), psn)
            self.assertEqual(4 * int(packet["lrh.pktlen"]) + 2, int(packet["length"]))
            bare = opcode % 32 in {12, 17, 18, 19, 20}
            self.assertEqual(int(packet["bth.padcnt"]), 0 if bare else -psn % 4)
            # Wireshark 4.0 knows the extended headers of neither XRC nor our DC.
            for name, (value, kinds) in known.items() if opcode < 160 else ():
                self.assertEqual(
                    packet[name], value if opcode % 32 in kinds else "", (opcode, name)
                )

    def test_a_sweep_a_handshake_and_a_segmented_write(self) -> None:
        self.up("--capture", "fabric.pcap", sm="opensm")
        printed = self.both_ends("ib_write_bw -s 2500 -m 1024 -n 5", "host1", "host0")
        port = free_port()
        self.start_on("host0", f"rping -s -a 127.0.0.1 -p {port} -C 1")
        ping = f"rping -c -a 127.0.0.1 -p {port} -C 1 -v"
        until("rping connects", lambda: "ping data" in self.on("host0", ping, None))
        self.uhca("down")
        packets = dissect(self.home / "fabric.pcap", "bth.opcode", "bth.psn", "bth.destqp")

        seen = "\n".join(packet["info"] for packet in packets)
        for attribute in ["NodeInfo", "SwitchInfo", "PortInfo", "LinearForwardingTable"]:
            self.assertIn(f"SubnGetResp({attribute})", seen)
        self.assertRegex(seen, "(?s)ConnectRequest.*ConnectReply.*ReadyToUse")

        first = int(find(r"local address: .* PSN (\w+)", printed), 16)
        writes = [p for p in packets if p["bth.opcode"] in ("6", "7", "8")]
        lengths = [8 + 12 + 16 + 1024 + 6, 8 + 12 + 1024 + 6, 8 + 12 + 452 + 6]
        # A set, because a busy machine may cause a retransmission.
        self.assertEqual(
            {(int(p["bth.psn"]), int(p["bth.opcode"]), int(p["length"])) for p in writes},
            {((first + i) % 2**24, 6 + i % 3, lengths[i % 3]) for i in range(15)},
        )


if __name__ == "__main__":
    unittest.main()
