// What the card says that it can do. It claims nothing that it does not do.
#include <algorithm>

#include "model/card/firmware/firmware.h"
#include "model/card/firmware/paging.h"
#include "model/card/nic/frame_wqe.h"

namespace uhca::model {
namespace {

using Cap = hw::CmdHcaCap;

template <class... Flags>
void set_flags(Bytes caps) {
  (Flags::set(caps, true), ...);
}

void describe_limits(Bytes caps, bool small) {
  const auto choose = [small](u32 usual, u32 least) { return small ? least : usual; };
  Cap::LogMaxQp::set(caps, choose(kLogMaxQps, 7));
  Cap::LogMaxQpSz::set(caps, choose(15, 11));
  Cap::LogMaxCq::set(caps, choose(kLogMaxCqs, 7));
  Cap::LogMaxCqSz::set(caps, choose(22, 12));
  Cap::LogMaxSrq::set(caps, choose(kLogMaxSrqs, 4));
  Cap::LogMaxRmp::set(caps, Cap::LogMaxSrq::get(caps));
  Cap::LogMaxSrqSz::set(caps, choose(15, 10));
  Cap::LogMaxWqSz::set(caps, Cap::LogMaxSrqSz::get(caps));
  Cap::LogMaxEq::set(caps, choose(6, 3));
  Cap::LogMaxEqSz::set(caps, choose(22, 4));
  Cap::LogMaxMkey::set(caps, choose(kLogMaxKeys, 8));
  Cap::LogMaxPd::set(caps, choose(23, 5));
  Cap::LogMaxXrcd::set(caps, choose(23, 3));
  Cap::LogMaxMcg::set(caps, choose(16, 2));
  Cap::MaxQpMcg::set(caps, choose(240, 4));
  Cap::MaxQpCnt::set(caps, choose(kCounterSets - 1, 4));
  Cap::LogMaxRaReqQp::set(caps, choose(kLogMaxReadsInFlight, 2));
  Cap::LogMaxRaResQp::set(caps, choose(kLogMaxReadsInFlight, 2));
  Cap::MaxWqeSzSq::set(caps, choose(kMaxSendWqeBytes, 512));
  Cap::LogMaxRaReqDc::set(caps, Cap::LogMaxRaReqQp::get(caps));
  Cap::LogMaxRaResDc::set(caps, Cap::LogMaxRaResQp::get(caps));
  Cap::MaxWqeSzSqDc::set(caps, Cap::MaxWqeSzSq::get(caps));
  Cap::MaxWqeSzRq::set(caps, choose(kMaxReceiveWqeBytes, 256));
  Cap::LogMaxMsg::set(caps, kLogMaxMessage);
  Cap::LogMaxMrwSz::set(caps, 64);
  Cap::LogMaxKlmListSize::set(caps, 16);
  Cap::MaxIndirection::set(caps, 1);
}

void describe_features(Bytes caps, u8 port_count) {
  set_flags<Cap::Rc, Cap::Uc, Cap::Ud, Cap::Xrc, Cap::Atomic, Cap::Pkv, Cap::Qkv, Cap::Imaicl,
            Cap::SctrDataCqe, Cap::CqOi, Cap::CqResize, Cap::CqModeration, Cap::CqeVersion,
            Cap::NullMkey, Cap::DumpFillMkey, Cap::DeviceMemory, Cap::RelaxedOrderingReadPciEnabled,
            Cap::RelaxedOrderingWrite, Cap::UmrExtendedTranslationOffset, Cap::VportCounters,
            Cap::DriverVersion, Cap::UmemUid0, Cap::BlockLbMc, Cap::SetDethSqpn>(caps);
  set_flags<Cap::OutOfSeqCnt, Cap::RetransmissionQCounters, Cap::EnhancedErrorQCounters,
            Cap::Rts2rtsQpCountersSetId>(caps);
  set_flags<Cap::Dct, Cap::CompactAddressVector, Cap::FixedBufferSize>(caps);
  Cap::NumPorts::set(caps, port_count);
  static_assert(kHostGids == 8 && kHostPkeys == 128, "the table sizes whose code is zero");
  Cap::LocalCaAckDelay::set(caps, 16);
  Cap::CmdifChecksum::set(caps, 3);
  Cap::LogPgSz::set(caps, 12);
  Cap::UarSz::set(caps, std::countr_zero(kDeviceMemoryOffset) - 20);
  Cap::LogBfRegSize::set(caps, 9);  // This spaces the doorbells. The card has no BlueFlame.
  Cap::NumOfUarsPerPage::set(caps, 1);
}

void describe_profile(CapabilitySet& set, const Quirks& quirks) {
  const Bytes caps = set.general;
  const Generation& generation = quirks.generation;
  Cap::PortType::set(caps, quirks.ethernet ? hw::PortType::kEthernet : hw::PortType::kInfiniBand);
  Cap::Apm::set(caps, !quirks.ethernet);
  Cap::IbVirt::set(caps, quirks.ib_virt());
  Cap::Dtor::set(caps, quirks.states_timeouts());
  Cap::StatRateSupport::set(caps, generation.static_rates);
  Cap::RelaxedOrderingRead::set(caps, generation.relaxes_reads_alone);
  Cap::RelaxedOrderingReadUmr::set(caps, generation.edits_relaxed_ordering);
  Cap::RelaxedOrderingWriteUmr::set(caps, generation.edits_relaxed_ordering);
  Cap::DeviceFrequencyKhz::set(caps, generation.clock_khz);
  Cap::DeviceFrequencyMhz::set(caps, generation.clock_khz / 1000);
  Cap::SqTsFormat::set(caps, quirks.clocks);
  Cap::RqTsFormat::set(caps, quirks.clocks);
  // Linux takes the clock of a program's QP from RoCE's capabilities alone, so a card that lacks
  // the usual clock must have them. On InfiniBand they offer no version of RoCE.
  Cap::Roce::set(caps, quirks.ethernet || quirks.clocks == hw::Clocks::kRealTime);
  hw::RoceCap::QpTsFormat::set(set.roce, quirks.clocks);
}

void describe_raw_queues(CapabilitySet& set, bool small) {
  const Bytes caps = set.general;
  const u32 log_objects = small ? 7 : 14;
  set_flags<Cap::EthNetOffloads, Cap::NicFlowTable, Cap::DisableLocalLbUc, Cap::DisableLocalLbMc,
            Cap::ModifyRqCounterSetId>(caps);
  Cap::LogMaxTransportDomain::set(caps, log_objects);
  Cap::LogMaxSq::set(caps, log_objects);
  Cap::LogMaxRq::set(caps, log_objects);
  Cap::LogMaxTis::set(caps, log_objects);
  Cap::LogMaxTir::set(caps, log_objects);
  Cap::LogMaxRqt::set(caps, log_objects);
  Cap::LogMaxRqtSize::set(caps, 11);
  Cap::LogMaxCurrentUcList::set(caps, 7);
  Cap::LogMaxCurrentMcList::set(caps, 11);
  Cap::LogMaxVlanList::set(caps, 11);

  // Linux makes no network interface for a card that lacks checksums, VLANs, large sends or RSS.
  using Offloads = hw::PerProtocolNetworkingOffloadCaps;
  set_flags<Offloads::CsumCap, Offloads::CqeChecksumFull, Offloads::VlanCap,
            Offloads::WqeVlanInsert, Offloads::SelfLbEnModifiable>(set.offloads);
  Offloads::MaxLsoCap::set(set.offloads, kLogLongestLargeSend);
  Offloads::RssIndTblCap::set(set.offloads, Cap::LogMaxRqtSize::get(caps));
  Offloads::WqeInlineMode::set(set.offloads, hw::InlineModeRule::kNotRequired);
}

void describe_steering(Bytes caps) {
  using Table = hw::FlowTablePropLayout;
  using Can = hw::FlowTableFieldsSupported;
  set_flags<hw::FlowTableNicCap::NicRxMultiPathTirs, hw::FlowTableNicCap::NicRxMultiPathTirsFts>(
      caps);
  const Bytes table = hw::FlowTableNicCap::FlowTablePropertiesNicReceive::of(caps);
  set_flags<Table::FtSupport, Table::FlowModifyEn, Table::ModifyRoot,
            Table::IdentifiedMissTableMode, Table::FlowTableModify, Table::IgnoreFlowLevel>(table);
  Table::LogMaxFtSize::set(table, 16);
  Table::LogMaxFtNum::set(table, 10);
  Table::MaxFtLevel::set(table, 255);
  Table::LogMaxDestination::set(table, 8);
  set_flags<Can::OuterDmac, Can::OuterSmac, Can::OuterEtherType, Can::OuterIpVersion,
            Can::OuterFirstPrio, Can::OuterFirstCfi, Can::OuterFirstVid, Can::OuterIpv4Ttl,
            Can::OuterSip, Can::OuterDip, Can::OuterFrag, Can::OuterIpProtocol, Can::OuterIpEcn,
            Can::OuterIpDscp, Can::OuterUdpSport, Can::OuterUdpDport, Can::OuterTcpSport,
            Can::OuterTcpDport>(Table::FtFieldSupport::of(table));
}

void describe_roce(Bytes caps) {
  using hw::RoceCap;
  RoceCap::SwRRoceSrcUdpPort::set(caps, true);
  RoceCap::L3Type::set(caps, hw::kRoceOverIpv4 | hw::kRoceOverIpv6);
  RoceCap::RoceVersion::set(caps, hw::kHasRoceV1 | hw::kHasRoceV2);
  RoceCap::RRoceDestUdpPort::set(caps, kRocePort);
  RoceCap::RRoceMinSrcUdpPort::set(caps, kLeastRoceSourcePort);
  RoceCap::RRoceMaxSrcUdpPort::set(caps, RoceCap::RRoceMaxSrcUdpPort::kMax);
  RoceCap::RoceAddressTableSize::set(caps, kRoceAddresses);
}

Checked<Bytes> select_capabilities(CapabilitySet& set, u32 op_mod) {
  switch (static_cast<hw::CapabilityType>(op_mod >> 1)) {
    case hw::CapabilityType::kGeneral:
      return set.general;
    case hw::CapabilityType::kAtomic:
      return set.atomic;
    case hw::CapabilityType::kOdp:
      return set.paging;
    case hw::CapabilityType::kDeviceMemory:
      return set.device_memory;
    case hw::CapabilityType::kRoce:
      if (Cap::Roce::get(set.general) != 0) return set.roce;
      break;
    case hw::CapabilityType::kEthernetOffloads:
      if (Cap::EthNetOffloads::get(set.general) != 0) return set.offloads;
      break;
    case hw::CapabilityType::kFlowTable:
      if (Cap::NicFlowTable::get(set.general) != 0) return set.flow_table;
      break;
    case hw::CapabilityType::kEswitch:
    case hw::CapabilityType::kEswitchFlowTable:
      if (Cap::EswitchManager::get(set.general) != 0) return set.eswitch;
      break;
    default:
      break;
  }
  return refuse(hw::Status::kBadParameter, "the card has no capabilities of type {}", op_mod >> 1);
}

// Copies a capability that the driver may choose, and refuses a value above the maximum.
template <class F>
Checked<> choose_capability(const char* name, Bytes current, ConstBytes most, ConstBytes wanted) {
  TRY(at_most(name, F::get(wanted), F::get(most)));
  F::set(current, F::get(wanted));
  return {};
}

}  // namespace

CapabilitySet maximum_capabilities(const Quirks& quirks, u8 port_count) {
  CapabilitySet set;
  describe_limits(set.general, quirks.small_capabilities);
  describe_features(set.general, port_count);
  describe_profile(set, quirks);
  describe_paging(set);
  if (quirks.ethernet) {
    describe_roce(set.roce);
    describe_raw_queues(set, quirks.small_capabilities);
    describe_steering(set.flow_table);
    Cap::NumVhcaPorts::set(set.general, 1);
  }
  if (quirks.eswitch) {
    // Linux 6.1 crashes on a card with the first and not the second. The group has one function.
    set_flags<Cap::EswitchManager, Cap::VportGroupManager>(set.general);
    Cap::LogMaxL2Table::set(set.general, 9);
  }

  hw::AtomicCaps::AtomicOperations::set(set.atomic, hw::kAtomicCompareSwap | hw::kAtomicFetchAdd);
  hw::AtomicCaps::AtomicSizeQp::set(set.atomic, hw::kAtomicSize8Bytes);
  hw::AtomicCaps::AtomicSizeDc::set(set.atomic, hw::kAtomicSize8Bytes);
  set_flags<hw::AtomicCaps::SupportedAtomicReq8BEndiannessMode1,
            hw::AtomicCaps::AtomicReq8BEndiannessMode>(set.atomic);

  using Memory = hw::DeviceMemCap;
  Memory::Memic::set(set.device_memory, true);
  Memory::LogMinMemicAllocSize::set(set.device_memory, 6);
  Memory::LogMaxMemicAddrAlignment::set(set.device_memory, 6);
  Memory::MemicBarStartAddr::set(set.device_memory, kDeviceMemoryOffset);
  Memory::MemicBarSize::set(set.device_memory, kDeviceMemoryBytes);
  Memory::MaxMemicSize::set(set.device_memory, kDeviceMemoryBytes);
  return set;
}

CapabilitySet default_capabilities(const CapabilitySet& maximum) {
  CapabilitySet set = maximum;
  Cap::CmdifChecksum::set(set.general, 1);  // The card signs its replies, and checks nothing.
  hw::AtomicCaps::AtomicReq8BEndiannessMode::set(set.atomic, 0);
  hw::RoceCap::SwRRoceSrcUdpPort::set(set.roce, false);
  return set;
}

Checked<> Firmware::query_hca_cap(Exchange command) {
  const u32 op_mod = hw::QueryHcaCapIn::OpMod::get(command.in);
  CapabilitySet& view = (op_mod & 1) == raw(hw::CapabilityView::kCurrent) ? current : maximum;
  hw::QueryHcaCapOut::Capability::set(command.out, TRY(select_capabilities(view, op_mod)));
  return {};
}

Checked<> Firmware::set_hca_cap(Exchange command) {
  TRY(require_pages(*this, kBootPages));
  const u32 op_mod = hw::SetHcaCapIn::OpMod::get(command.in);
  const ConstBytes wanted = hw::SetHcaCapIn::Capability::of(command.in);
  CapabilitySet chosen = current;
  const Bytes caps = TRY(select_capabilities(chosen, op_mod));
  const ConstBytes most = TRY(select_capabilities(maximum, op_mod));
  if (op_mod == capability_op_mod(hw::CapabilityType::kGeneral)) {
    TRY(choose_capability<Cap::LogMaxQp>("log_max_qp", caps, most, wanted));
    TRY(choose_capability<Cap::PkeyTableSize>("pkey_table_size", caps, most, wanted));
    TRY(choose_capability<Cap::CmdifChecksum>("cmdif_checksum", caps, most, wanted));
    TRY(choose_capability<Cap::LogUarPageSz>("log_uar_page_sz", caps, most, wanted));
    TRY(choose_capability<Cap::Dct>("dct", caps, most, wanted));
    TRY(choose_capability<Cap::Uar4k>("uar_4k", caps, most, wanted));
    TRY(choose_capability<Cap::CacheLine128byte>("cache_line_128byte", caps, most, wanted));
  } else if (op_mod == capability_op_mod(hw::CapabilityType::kAtomic)) {
    TRY(choose_capability<hw::AtomicCaps::AtomicReq8BEndiannessMode>(
        "atomic_req_8B_endianness_mode", caps, most, wanted));
  } else if (op_mod == capability_op_mod(hw::CapabilityType::kOdp)) {
    TRY(choose_paging(caps, most, wanted));
  } else if (op_mod == capability_op_mod(hw::CapabilityType::kRoce)) {
    TRY(choose_capability<hw::RoceCap::SwRRoceSrcUdpPort>("sw_r_roce_src_udp_port", caps, most,
                                                          wanted));
  } else {
    return refuse(hw::Status::kBadParameter, "op_mod {:#x} names nothing that can be set", op_mod);
  }
  current = chosen;
  return {};
}

}  // namespace uhca::model
