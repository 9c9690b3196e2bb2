#!/usr/bin/env python3
"""Checks every structure, field, opcode and constant of hw/layout against Linux's headers."""

import copy
import re
import sys
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.dont_write_bytecode = True
sys.path.insert(0, str(ROOT / "hw/layout"))
from layouts import read_layouts  # noqa: E402

# These headers declare no layout of their own.
HELPERS = {"health.h", "mailbox.h", "products.h", "tables.h"}
HEADERS = sorted(path for path in (ROOT / "hw/layout").glob("*.h") if path.name not in HELPERS)
OURS = "".join(header.read_text() for header in HEADERS)
MAILBOX = (ROOT / "hw/layout/mailbox.h").read_text()
OBJECT_NUMBERS = {"Qpn", "Cqn", "Rmpn", "XrcSrqn", "MkeyIndex", "Pd", "Uar", "Xrcd"}
OBJECT_NUMBERS |= {"TransportDomain", "Tisn", "Tirn", "Sqn", "Rqn", "Rqtn", "Dctn"}

# Linux repeats the common header in each command.
STANDS_FOR = {"MboxIn": "DeallocPdIn", "MboxOut": "DeallocPdOut"}
# Linux 6.1 lacks the temperature register and one Q counter, and has one bit for relaxed reads
# where 6.12 has two.
NOT_IN_LINUX_6_1 = {
    "MtmpReg",
    "QueryQCounterOut.ReqRnrRetriesExceeded",
    "CmdHcaCap.RelaxedOrderingRead",
    "CmdHcaCap.RelaxedOrderingReadPciEnabled",
}
# Linux has dropped the commands that lead to SQD.
ONLY_IN_EARLY_LINUX = {"Rts2sqdQp", "Sqd2sqdQp"}
# Here we keep to 6.1. Linux 6.12 has added a bit at the top of one, and bytes to the other.
WIDER_IN_LINUX_6_12 = {"Mkc.LogPageSize", "QueryQpOut.kBytes"}

# Our enumerations: the prefix of Linux's names, and Linux's word wherever ours is another.
ENUMERATIONS = {
    "Opcode": ("MLX5_CMD_OP_", {}),
    "Status": (
        "MLX5_CMD_STAT_",
        {
            "InternalError": "INT_ERR",
            "BadOpcode": "BAD_OP_ERR",
            "BadParameter": "BAD_PARAM_ERR",
            "BadSystemState": "BAD_SYS_STATE_ERR",
            "BadResource": "BAD_RES_ERR",
            "ResourceBusy": "RES_BUSY",
            "LimitExceeded": "LIM_ERR",
            "BadResourceState": "BAD_RES_STATE_ERR",
            "BadIndex": "IX_ERR",
            "NoResources": "NO_RES_ERR",
            "BadQpState": "BAD_QP_STATE_ERR",
            "BadPacket": "BAD_PKT_ERR",
            "BadSize": "BAD_SIZE_OUTS_CQES_ERR",
            "BadInputLength": "BAD_INP_LEN_ERR",
            "BadOutputLength": "BAD_OUTP_LEN_ERR",
        },
    ),
    "EventType": (
        "MLX5_EVENT_TYPE_",
        {
            "Completion": "COMP",
            "PathMigrated": "PATH_MIG",
            "CommunicationEstablished": "COMM_EST",
            "SendQueueDrained": "SQ_DRAINED",
            "QpCatastrophic": "WQ_CATAS_ERROR",
            "PathMigrationFailed": "PATH_MIG_FAILED",
            "CommandCompletion": "CMD",
            "InvalidRequest": "WQ_INVAL_REQ_ERROR",
            "AccessViolation": "WQ_ACCESS_ERROR",
            "SrqCatastrophic": "SRQ_CATAS_ERROR",
            "LastWqeReached": "SRQ_LAST_WQE",
            "SrqLimit": "SRQ_RQ_LIMIT",
        },
    ),
    "PortChange": (
        "MLX5_PORT_CHANGE_SUBTYPE_",
        {
            "LidChanged": "LID",
            "PkeysChanged": "PKEY",
            "GuidsChanged": "GUID",
            "Reregister": "CLIENT_REREG",
        },
    ),
    "ServiceType": ("MLX5_QP_ST_", {"Umr": "REG_UMR"}),
    "AccessMode": ("MLX5_MKC_ACCESS_MODE_", {"Physical": "PA", "Klm": "KLMS"}),
}


def plain(name):
    return name.replace("_", "").lower()


def linux_source():
    found = sorted(Path("/usr/src").glob("linux-headers-*/include/linux/mlx5/mlx5_ifc.h"))
    if not found:
        sys.exit("there is no mlx5_ifc.h: apt-get install linux-headers-amd64")
    names = ("mlx5_ifc.h", "mlx5_ifc_fpga.h", "device.h", "qp.h")
    text = "".join(found[-1].with_name(name).read_text() for name in names)
    return re.sub(r"/\*.*?\*/", "", text, flags=re.S)


LINUX = linux_source()
BODIES = {
    plain(name): (kind, body)
    for kind, name, body in re.findall(
        r"^(struct|union) mlx5_ifc_(\w+?)(?:_bits)?\s*\{(.*?)^\};", LINUX, re.S | re.M
    )
}
CONSTANTS = {
    plain(name): int(value, 0)
    for name, value in re.findall(r"(MLX5_\w+)\s*=\s*(\d\w*)\s*[,}]", LINUX)
}


def linux_layout(name):
    """The bit and width of each field, and the size in bits."""
    kind, body = BODIES[plain(name)]
    fields, size = {}, 0
    pattern = r"(?:u8|(?:struct|union)\s+mlx5_ifc_(\w+?)(?:_bits)?)\s+(\w+)((?:\[\w*\])*);"
    for nested, field, dimensions in re.findall(pattern, body):
        width = linux_layout(nested)[1] if nested else 1
        for count in re.findall(r"\[(\w*)\]", dimensions):
            width *= int(count or "0", 0)
        bit = size if kind == "struct" else 0
        fields[plain(field)] = (bit, width)
        size = max(size, bit + width)
    return fields, size


def differences(layout):
    fields, size = linux_layout(STANDS_FOR.get(layout.name, layout.name))
    wrong = [m.name for m in layout.members if fields.get(plain(m.name)) != (m.bit, m.width)]
    return wrong + (["kBytes"] if layout.size * 8 != size else [])


class Layouts(unittest.TestCase):
    layouts = read_layouts(HEADERS)

    def test_every_declaration_is_read(self):
        declared = len(re.findall(r"using \w+ =\s+(?:Field|Section|Nested)<(?!Bit)", OURS))
        self.assertEqual(sum(len(layout.members) for layout in self.layouts.values()), declared)
        self.assertGreater(declared, 400)

    def test_every_field_is_where_linux_has_it(self):
        excused = WIDER_IN_LINUX_6_12 if plain("MtmpReg") in BODIES else NOT_IN_LINUX_6_1
        for name in self.layouts.keys() - excused:
            with self.subTest(name):
                wrong = {f"{name}.{member}" for member in differences(self.layouts[name])}
                self.assertEqual(wrong - excused, set())

    def test_a_field_that_is_one_bit_off_is_found(self):
        layout = copy.deepcopy(self.layouts["Qpc"])
        layout.members[3].bit += 1
        self.assertEqual(differences(layout), [layout.members[3].name])

    def test_the_transitions_share_a_layout(self):
        for opcode in set(re.findall(r"(\w+)In = TransitionIn<", OURS)) - ONLY_IN_EARLY_LINUX:
            layout = copy.deepcopy(self.layouts["Rst2initQpIn"])
            layout.name = opcode + "In"
            with self.subTest(opcode):
                self.assertEqual(differences(layout), [])

    def test_every_command_has_its_object_s_number_where_object_number_says(self):
        declared = re.search(r"ObjectNumber = Field<(\w+), (\w+)>", MAILBOX)
        places = {
            (member.bit, member.width)
            for layout in self.layouts.values()
            for member in layout.members
            if layout.name.endswith(("In", "Out")) and member.name in OBJECT_NUMBERS
        }
        self.assertEqual(places, {(int(declared[1], 0), int(declared[2], 0))})

    def test_constants_have_linux_s_values(self):
        for enumeration, (prefix, words) in ENUMERATIONS.items():
            body = re.search(rf"enum class {enumeration} : \w+ \{{(.*?)\}}", OURS, re.S)[1]
            for name, value in re.findall(r"k(\w+) = (\w+)", body):
                if name in ONLY_IN_EARLY_LINUX:
                    continue
                with self.subTest(f"{enumeration}::k{name}"):
                    self.assertEqual(
                        int(value, 0), CONSTANTS[plain(prefix + words.get(name, name))]
                    )


if __name__ == "__main__":
    unittest.main()
