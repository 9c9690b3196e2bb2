#include "hw/control/bring_up.h"

#include "hw/control/ethernet_port.h"
#include "hw/control/init_segment.h"
#include "hw/control/timeouts.h"
#include "hw/layout/caps.h"
#include "hw/layout/products.h"
#include "hw/local_smp.h"
#include "hw/register.h"
#include "ib/subnet.h"

namespace uhca::hw {
namespace {

using Capabilities = decltype(DeviceInfo::general_caps);
static_assert(sizeof(Capabilities) == CmdHcaCap::kBytes);

// The step of the interface in which SRQs are receive memory pools. Every ConnectX-5 has it.
Result<> set_issi(CommandChannel& commands) {
  constexpr u32 kIssi = 1;
  const u32 supported =
      QueryIssiOut::SupportedIssiDw0::get(TRY(Command<QueryIssiIn>().run(commands)));
  if ((supported >> kIssi & 1) == 0) {
    return fail(ENOTSUP, "firmware lacks interface step {} (it offers {:#x}): update it", kIssi,
                supported);
  }
  return Command<SetIssiIn>().set<SetIssiIn::CurrentIssi>(kIssi).perform(commands);
}

// The byte order in which atomic operations see this host's memory. It is the whole card's.
Result<> set_host_endianness(CommandChannel& commands, const PciIdentity& identity) {
  if (is_virtual_function(identity.vendor, identity.device)) return {};
  std::array<u8, kHostEndiannessBytes> contents{};
  contents[0] = std::endian::native == std::endian::big ? 0x80 : 0;
  return access_register(commands, RegisterAccess::kWrite, RegisterId::kHostEndianness, contents);
}

Result<Capabilities> query_capabilities(CommandChannel& commands, CapabilityType type,
                                        CapabilityView view = CapabilityView::kCurrent) {
  const Reply reply = TRY(Command<QueryHcaCapIn>()
                              .set<QueryHcaCapIn::OpMod>(capability_op_mod(type, view))
                              .run(commands));
  return from_bytes<Capabilities>(QueryHcaCapOut::Capability::of(reply));
}

Result<> set_capabilities(CommandChannel& commands, CapabilityType type, ConstBytes wanted) {
  return Command<SetHcaCapIn>()
      .set<SetHcaCapIn::OpMod>(capability_op_mod(type))
      .set<SetHcaCapIn::Capability>(wanted)
      .perform(commands);
}

Result<> choose_atomic_capabilities(CommandChannel& commands) {
  const Capabilities current = TRY(query_capabilities(commands, CapabilityType::kAtomic));
  if (AtomicCaps::SupportedAtomicReq8BEndiannessMode1::get(current) == 0) return {};
  // Verbs promise the fetched value in host order.
  Capabilities wanted{};
  AtomicCaps::AtomicReq8BEndiannessMode::set(wanted, 1);
  return set_capabilities(commands, CapabilityType::kAtomic, wanted);
}

// The UDP source port is ours to choose, so that switches can spread the connections.
Result<> choose_roce_capabilities(CommandChannel& commands) {
  Capabilities wanted = TRY(query_capabilities(commands, CapabilityType::kRoce));
  const Capabilities most =
      TRY(query_capabilities(commands, CapabilityType::kRoce, CapabilityView::kMaximum));
  if (RoceCap::SwRRoceSrcUdpPort::get(wanted) >= RoceCap::SwRRoceSrcUdpPort::get(most)) return {};
  RoceCap::SwRRoceSrcUdpPort::set(wanted, true);
  return set_capabilities(commands, CapabilityType::kRoce, wanted);
}

// Returns the general ones.
Result<Capabilities> choose_capabilities(CommandChannel& commands, const PciIdentity& identity) {
  // Firmware's need for pages grows with the number of QPs that it must be ready for.
  constexpr u32 kLogMostQps = 18;
  Capabilities wanted = TRY(query_capabilities(commands, CapabilityType::kGeneral));
  const Capabilities most =
      TRY(query_capabilities(commands, CapabilityType::kGeneral, CapabilityView::kMaximum));
  const bool is_ethernet = CmdHcaCap::PortType::get(wanted) == raw(PortType::kEthernet);
  if (is_ethernet && CmdHcaCap::Roce::get(wanted) == 0) {
    return fail(ENOTSUP,
                "the port is in Ethernet mode with RoCE turned off: run `mstconfig -d {} set "
                "ROCE_CONTROL=2` and reboot or, for a virtual function, have its host enable RoCE",
                identity.address);
  }
  CmdHcaCap::LogMaxQp::set(wanted, std::min(kLogMostQps, CmdHcaCap::LogMaxQp::get(most)));
  CmdHcaCap::PkeyTableSize::set(wanted, 0);  // 128 entries
  CmdHcaCap::CmdifChecksum::set(wanted, 0);
  CmdHcaCap::Dct::set(wanted, CmdHcaCap::Dct::get(most));
  CmdHcaCap::LogUarPageSz::set(wanted, 0);  // 4 KiB
  TRY(set_capabilities(commands, CapabilityType::kGeneral, wanted));
  if (CmdHcaCap::Atomic::get(wanted) != 0) TRY(choose_atomic_capabilities(commands));
  if (is_ethernet) TRY(choose_roce_capabilities(commands));
  return wanted;
}

Result<> read_capabilities(CommandChannel& commands, DeviceInfo& info) {
  info.general_caps = TRY(query_capabilities(commands, CapabilityType::kGeneral));
  if (CmdHcaCap::Atomic::get(info.general_caps) != 0) {
    info.atomic_caps = TRY(query_capabilities(commands, CapabilityType::kAtomic));
  }
  if (CmdHcaCap::DeviceMemory::get(info.general_caps) != 0) {
    info.memory_caps = TRY(query_capabilities(commands, CapabilityType::kDeviceMemory));
  }
  const bool has_roce = CmdHcaCap::Roce::get(info.general_caps) != 0;
  if (has_roce) info.roce_caps = TRY(query_capabilities(commands, CapabilityType::kRoce));
  info.qp_clocks = static_cast<Clocks>(has_roce ? RoceCap::QpTsFormat::get(info.roce_caps)
                                                : CmdHcaCap::SqTsFormat::get(info.general_caps));
  if (info.is_ethernet()) {
    info.offload_caps = TRY(query_capabilities(commands, CapabilityType::kEthernetOffloads));
    info.flow_caps = from_bytes<decltype(info.flow_caps)>(
        TRY(query_capabilities(commands, CapabilityType::kFlowTable)));
  }
  info.port_count = CmdHcaCap::NumPorts::get(info.general_caps);
  return {};
}

Result<> set_driver_version(CommandChannel& commands, const Capabilities& general) {
  if (CmdHcaCap::DriverVersion::get(general) == 0) return {};
  using In = SetDriverVersionIn;
  return Command<In>()
      .set<In::DriverVersion>(std::string_view("Linux,uhca," UHCA_VERSION))
      .perform(commands);
}

Result<Reply> query_vport(CommandChannel& commands, const DeviceInfo& info, u8 port) {
  // A function with one port leaves the number out.
  return Command<QueryHcaVportContextIn>()
      .set<QueryHcaVportContextIn::PortNum>(info.port_count > 1 ? port : 0)
      .run(commands);
}

// A card that virtualizes InfiniBand describes itself through its virtual ports.
Result<> read_virtual_ports(CommandChannel& commands, DeviceInfo& info) {
  for (u8 port = 1; port <= info.port_count; ++port) {
    const Reply reply = TRY(query_vport(commands, info, port));
    const ConstBytes vport = QueryHcaVportContextOut::HcaVportContext::of(reply);
    info.node_guid = Guid{HcaVportContext::NodeGuid::get(vport)};
    info.system_image_guid = Guid{HcaVportContext::SystemImageGuid::get(vport)};
    info.ports_needing_grh |= HcaVportContext::GrhRequired::get(vport) << port;
  }
  return {};
}

Result<> read_node_info(CommandChannel& commands, DeviceInfo& info) {
  const SmpData node = TRY(get_attribute(commands, 1, UMAD_SM_ATTR_NODE_INFO));
  info.node_guid = Guid{ib::NodeInfo::NodeGuid::get(node)};
  info.system_image_guid = Guid{ib::NodeInfo::SystemImageGuid::get(node)};
  return {};
}

Result<> read_identity(OwnerBus& bus, CommandChannel& commands, DeviceInfo& info) {
  info.pci_device = bus.identity().device;
  info.pci_revision = bus.identity().revision;
  info.pci_relaxed_ordering = bus.identity().relaxed_ordering;
  info.firmware_major = read_register<InitialSeg::FwRevMajor>(bus);
  info.firmware_minor = read_register<InitialSeg::FwRevMinor>(bus);
  info.firmware_patch = read_register<InitialSeg::FwRevSubminor>(bus);

  const Reply adapter = TRY(Command<QueryAdapterIn>().run(commands));
  std::ranges::copy(
      QueryAdapterParamBlock::VsdContdPsid::of(QueryAdapterOut::QueryAdapterStruct::of(adapter)),
      info.board_id.begin());

  const Reply keys = TRY(Command<QuerySpecialContextsIn>().run(commands));
  info.dump_fill_key = QuerySpecialContextsOut::DumpFillMkey::get(keys);
  if (info.is_ethernet()) return read_nic_vport(commands, info);
  return info.has_virtual_ports() ? read_virtual_ports(commands, info)
                                  : read_node_info(commands, info);
}

}  // namespace

Result<DeviceInfo> bring_up(OwnerBus& bus, CommandChannel& commands, FirmwarePages& pages,
                            DeviceOptions& options) {
  TRY(check_product(bus.identity().vendor, bus.identity().device));
  DeviceInfo info;
  TRY(Command<EnableHcaIn>().run(commands));
  TRY(set_issi(commands));
  TRY(pages.satisfy(PageStage::kBoot));
  TRY(adopt_other_timeouts(bus, commands, options));
  TRY(set_host_endianness(commands, bus.identity()));
  const Capabilities chosen = TRY(choose_capabilities(commands, bus.identity()));
  TRY(pages.satisfy(PageStage::kInit));
  TRY(Command<InitHcaIn>().run(commands));
  TRY(set_driver_version(commands, chosen));
  TRY(read_capabilities(commands, info));
  TRY(read_identity(bus, commands, info));
  return info;
}

Result<> tear_down(CommandChannel& commands, FirmwarePages& pages, const DeviceOptions& options) {
  TRY(Command<TeardownHcaIn>().run(commands));
  TRY(pages.reclaim_all(options.reclaim_timeout));
  return Command<DisableHcaIn>().perform(commands);
}

Result<bool> port_has_smi(CommandChannel& commands, const DeviceInfo& info, u8 port) {
  if (!info.has_virtual_ports()) return !info.is_ethernet();
  const Reply reply = TRY(query_vport(commands, info, port));
  return HcaVportContext::HasSmi::get(QueryHcaVportContextOut::HcaVportContext::of(reply)) != 0;
}

}  // namespace uhca::hw
