#!/usr/bin/env python3
"""Reads the layout headers. As a program, writes the tables that hw/layout/tables.h declares.

usage: layouts.py OUTPUT HEADER...
"""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

STRUCT = re.compile(
    r"^struct (\w+)\s+: (?:Sized<|Input<Opcode::k(\w+), )(0x\w+)(?:, (\w+))?> \{(.*?)\};",
    re.S | re.M,
)
MEMBER = re.compile(r"using (\w+) =\s+(Field|Section|Nested)<(?:hw::)?(\w+)(?:,\s+(\w+))?>;")
TRANSITION = re.compile(r"TransitionIn<Opcode::k(\w+)>")


@dataclass
class Member:
    name: str
    bit: int
    width: int  # zero runs to the end of the message
    nested: str | None = None


@dataclass
class Layout:
    name: str
    size: int
    members: list[Member]
    opcode: str  # empty unless this is a command
    reply: str


def read_layouts(headers: list[Path]) -> dict[str, Layout]:
    layouts: dict[str, Layout] = {}
    declared = [found for header in headers for found in STRUCT.findall(header.read_text())]
    sizes = {name: int(size, 0) for name, _, size, _, _ in declared}
    for name, opcode, _, reply, body in declared:
        members = [
            Member(member, int(second, 0), sizes[first] * 8, first)
            if kind == "Nested"
            else Member(member, int(first, 0), int(second or "0", 0))
            for member, kind, first, second in MEMBER.findall(body)
        ]
        layouts[name] = Layout(name, sizes[name], members, opcode, reply or "MboxOut")
    return layouts


def snake_case(name: str) -> str:
    return re.sub(r"(?<=.)([A-Z])", r"_\1", name).lower()


def field_row(member: Member) -> str:
    nested = f"k{member.nested}Fields" if member.nested else "{}"
    return f'{{"{snake_case(member.name)}", {member.bit}, {member.width}, {nested}}}'


def tables(headers: list[Path]) -> str:
    layouts = read_layouts(headers)
    lines = ['#include "hw/layout/tables.h"', "namespace uhca::hw {", "namespace {"]
    for layout in layouts.values():
        rows = ", ".join(map(field_row, layout.members))
        lines.append(
            f"[[maybe_unused]] constexpr std::array<FieldInfo, {len(layout.members)}> "
            f"k{layout.name}Fields{{{{{rows}}}}};"
        )
    commands = {layout.opcode: layout for layout in layouts.values() if layout.opcode}
    for header in headers:
        for opcode in TRANSITION.findall(header.read_text()):
            commands[opcode] = commands["Rst2initQp"]
    lines.append("constexpr CommandInfo kCommandTable[] = {")
    for opcode, layout in commands.items():
        lines.append(
            f'{{Opcode::k{opcode}, "{snake_case(opcode).upper()}", {layout.size}, '
            f"k{layout.name}Fields, k{layout.reply}Fields}},"
        )
    lines += [
        "};",
        "}",
        "std::span<const CommandInfo> known_commands() { return kCommandTable; }",
        "std::span<const FieldInfo> general_capability_fields() { return kCmdHcaCapFields; }",
        "}",
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(tables([Path(name) for name in sys.argv[2:]]))
