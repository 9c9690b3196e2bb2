// An Ethernet function's virtual port: its MAC, its link and its table of RoCE addresses.
#pragma once

#include "hw/layout/command.h"

namespace uhca::hw {

struct MacAddressLayout : Sized<0x8> {
  using MacAddr4732 = Field<0x10, 16>;
  using MacAddr310 = Field<0x20, 32>;
};

enum class AddressList : u8 { kUnicast = 0, kMulticast = 1, kVlans = 2 };  // AllowedListType

struct NicVportContext : Sized<0x100> {
  using MinWqeInlineMode = Field<0x5, 3>;
  using DisableMcLocalLb = Field<0x1d, 1>;
  using DisableUcLocalLb = Field<0x1e, 1>;
  using RoceEn = Field<0x1f, 1>;
  using Mtu = Field<0x130, 16>;
  using SystemImageGuid = Field<0x140, 64>;
  using PortGuid = Field<0x180, 64>;
  using NodeGuid = Field<0x1c0, 64>;
  using QkeyViolationCounter = Field<0x340, 16>;
  using PromiscUc = Field<0x780, 1>;
  using PromiscMc = Field<0x781, 1>;
  using PromiscAll = Field<0x782, 1>;
  using AllowedListType = Field<0x785, 3>;
  using AllowedListSize = Field<0x794, 12>;
  using PermanentAddress = Nested<MacAddressLayout, 0x7a0>;
};

struct QueryNicVportContextOut : Sized<0x110> {
  using NicVportContext = Nested<hw::NicVportContext, 0x80>;
};

struct QueryNicVportContextIn
    : Input<Opcode::kQueryNicVportContext, 0x10, QueryNicVportContextOut> {
  using OtherVport = Field<0x40, 1>;
  using VportNumber = Field<0x50, 16>;
  using AllowedListType = Field<0x65, 3>;
};

struct ModifyNicVportFieldSelect : Sized<0x4> {
  using DisableUcLocalLb = Field<0x14, 1>;
  using DisableMcLocalLb = Field<0x15, 1>;
  using Mtu = Field<0x19, 1>;
  using Promisc = Field<0x1b, 1>;
  using AddressesList = Field<0x1d, 1>;
  using RoceEn = Field<0x1e, 1>;
};

// A list of addresses follows the command, each in a MacAddressLayout.
struct ModifyNicVportContextIn : Input<Opcode::kModifyNicVportContext, 0x200> {
  using OtherVport = Field<0x40, 1>;
  using VportNumber = Field<0x50, 16>;
  using FieldSelect = Nested<ModifyNicVportFieldSelect, 0x60>;
  using NicVportContext = Nested<hw::NicVportContext, 0x800>;
};

struct QueryVportStateOut : Sized<0x10> {
  using AdminState = Field<0x78, 4>;
  using State = Field<0x7c, 4>;
};

struct QueryVportStateIn : Input<Opcode::kQueryVportState, 0x10, QueryVportStateOut> {
  using OpMod = Field<0x30, 16>;
  using OtherVport = Field<0x40, 1>;
  using VportNumber = Field<0x50, 16>;
};

// The functions of a port share this table, which sends the frames for a MAC to one of them.
struct SetL2TableEntryIn : Input<Opcode::kSetL2TableEntry, 0x40> {
  using TableIndex = Field<0xa8, 24>;
  using MacAddress = Nested<MacAddressLayout, 0x100>;
};

struct DeleteL2TableEntryIn : Input<Opcode::kDeleteL2TableEntry, 0x40> {
  using TableIndex = Field<0xa8, 24>;
};

enum class RoceVersionCode : u8 { kV1 = 0, kV2 = 2 };
enum class RoceL3Type : u8 { kIpv4 = 0, kIpv6 = 1 };

// An entry whose address is all zeros is empty.
struct RoceAddrLayout : Sized<0x20> {
  using SourceL3Address = Section<0x0, 0x80>;
  using VlanValid = Field<0x83, 1>;
  using VlanId = Field<0x84, 12>;
  using SourceMac4732 = Field<0x90, 16>;
  using SourceMac310 = Field<0xa0, 32>;
  using RoceL3Type = Field<0xd4, 4>;
  using RoceVersion = Field<0xd8, 8>;
};

struct SetRoceAddressIn : Input<Opcode::kSetRoceAddress, 0x30> {
  using RoceAddressIndex = Field<0x40, 16>;
  using VhcaPortNum = Field<0x5c, 4>;
  using RoceAddress = Nested<RoceAddrLayout, 0x80>;
};

enum class PortStatus : u8 { kUp = 1, kDown = 2 };

struct PaosReg : Sized<0x10> {
  using LocalPort = Field<0x8, 8>;
  using AdminStatus = Field<0x14, 4>;
  using OperStatus = Field<0x1c, 4>;
  using Ase = Field<0x20, 1>;
};

}  // namespace uhca::hw
