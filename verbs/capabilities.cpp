#include "verbs/capabilities.h"

#include <algorithm>

#include "hw/layout/caps.h"
#include "hw/layout/cq.h"
#include "verbs/datapath/directory.h"
#include "verbs/datapath/frame.h"
#include "verbs/flow_rule.h"

namespace uhca::verbs {
namespace {

using Cap = hw::CmdHcaCap;

template <class LogField>
int power_of(ConstBytes caps, u32 most = 30) {
  return 1 << std::min<u32>(LogField::get(caps), most);
}

ibv_atomic_cap atomic_capability(const hw::DeviceInfo& info) {
  using hw::AtomicCaps;
  constexpr u32 kBoth = hw::kAtomicCompareSwap | hw::kAtomicFetchAdd;
  // Unless the requester is in host order, the results would come back byte-swapped.
  const bool usable =
      Cap::Atomic::get(info.general_caps) != 0 &&
      (AtomicCaps::AtomicOperations::get(info.atomic_caps) & kBoth) == kBoth &&
      (AtomicCaps::AtomicSizeQp::get(info.atomic_caps) & hw::kAtomicSize8Bytes) != 0 &&
      AtomicCaps::AtomicReq8BEndiannessMode::get(info.atomic_caps) == 1;
  return usable ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE;
}

unsigned device_flags(ConstBytes caps) {
  unsigned flags = IBV_DEVICE_CHANGE_PHY_PORT | IBV_DEVICE_PORT_ACTIVE_EVENT |
                   IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN;
  if (Cap::Pkv::get(caps)) flags |= IBV_DEVICE_BAD_PKEY_CNTR;
  if (Cap::Qkv::get(caps)) flags |= IBV_DEVICE_BAD_QKEY_CNTR;
  if (Cap::Apm::get(caps) && Cap::PortType::get(caps) == raw(hw::PortType::kInfiniBand))
    flags |= IBV_DEVICE_AUTO_PATH_MIG;
  if (Cap::Xrc::get(caps)) flags |= IBV_DEVICE_XRC;
  if (Cap::Imaicl::get(caps)) {
    flags |= IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS;
  }
  return flags;
}

void describe_identity(const hw::DeviceInfo& info, ibv_device_attr& attr) {
  info.firmware_version().copy(attr.fw_ver, sizeof attr.fw_ver - 1);
  attr.node_guid = big_endian(raw(info.node_guid));
  attr.sys_image_guid = big_endian(raw(info.system_image_guid));
  attr.vendor_id = 0x02c9;  // Mellanox's IEEE identifier
  attr.vendor_part_id = info.pci_device;
  attr.hw_ver = info.pci_revision;
  attr.phys_port_cnt = info.port_count;
}

// The modes ask for no headers, for Ethernet's, for IP's too, and for TCP's or UDP's too.
u32 header_bytes_for(u8 inline_mode) {
  constexpr u32 kLongestHeaders = 128;  // This holds IP's and TCP's, with all of their options.
  if (inline_mode == 0) return 0;
  return kLinkHeaderBytes + (inline_mode == 1 ? 0 : kLongestHeaders);
}

// device::Steering chains a table for each rank, and changes the chain while frames arrive.
bool can_steer(const hw::DeviceInfo& info) {
  using Tables = hw::FlowTablePropLayout;
  const ConstBytes tables = hw::FlowTableNicCap::FlowTablePropertiesNicReceive::of(info.flow_caps);
  return Tables::FtSupport::get(tables) != 0 && Tables::FlowModifyEn::get(tables) != 0 &&
         Tables::ModifyRoot::get(tables) != 0 && Tables::FlowTableModify::get(tables) != 0 &&
         Tables::IdentifiedMissTableMode::get(tables) != 0 &&
         Tables::MaxFtLevel::get(tables) >= kDefaultRank;
}

}  // namespace

Capabilities::Capabilities(const hw::DeviceInfo& info) {
  const ConstBytes caps = info.general_caps;
  // WQE counters have 16 bits, and a control segment counts at most 63 segments.
  max_send_blocks = power_of<Cap::LogMaxQpSz>(caps, 15);
  max_send_wqe_bytes = std::min<u32>(Cap::MaxWqeSzSq::get(caps), 63 * kSegmentBytes);
  max_receive_wqe_bytes = Cap::MaxWqeSzRq::get(caps);
  gid_table_size = 8 << Cap::GidTableSize::get(caps);
  log_max_message = Cap::LogMaxMsg::get(caps);
  static_rates = Cap::StatRateSupport::get(caps);
  scatter_to_cqe = Cap::SctrDataCqe::get(caps) != 0;
  relaxed_writes = Cap::RelaxedOrderingWrite::get(caps) != 0;
  relaxed_reads = Cap::RelaxedOrderingRead::get(caps) != 0 ||
                  (Cap::RelaxedOrderingReadPciEnabled::get(caps) != 0 && info.pci_relaxed_ordering);
  edits_atomic_right = Cap::UmrModifyAtomicDisabled::get(caps) == 0;
  blocks_own_multicast = Cap::BlockLbMc::get(caps) != 0;
  null_key = Cap::DumpFillMkey::get(caps) ? info.dump_fill_key : 0;

  ibv_device_attr& attr = device.orig_attr;
  describe_identity(info, attr);
  attr.device_cap_flags = device_flags(caps);
  if (info.is_ethernet()) {
    steers_frames = can_steer(info);
    copies_frames = hw::FlowTableNicCap::NicRxMultiPathTirs::get(info.flow_caps) != 0;
    frame_checksums = hw::PerProtocolNetworkingOffloadCaps::CsumCap::get(info.offload_caps) != 0;
    frame_header_bytes = header_bytes_for(info.inline_mode);
  }
  if (steers_frames) attr.device_cap_flags |= IBV_DEVICE_MANAGED_FLOW_STEERING;
  if (frame_checksums) {
    attr.device_cap_flags |= IBV_DEVICE_RAW_IP_CSUM;
    device.raw_packet_caps = IBV_RAW_PACKET_CAP_IP_CSUM;
  }
  attr.max_mr_size = ~u64{0};
  attr.page_size_cap = ~((u64{1} << Cap::LogPgSz::get(caps)) - 1);
  attr.max_qp = std::min<int>(power_of<Cap::LogMaxQp>(caps), QueueDirectory::kCapacity);
  attr.max_qp_wr = max_send_blocks;
  attr.max_sge = std::min<u32>((std::min<u32>(max_send_wqe_bytes, 512) - 2 * kSegmentBytes),
                               max_receive_wqe_bytes) /
                 kSegmentBytes;
  attr.max_sge_rd = attr.max_sge;
  attr.max_cq = power_of<Cap::LogMaxCq>(caps);
  attr.max_cqe = power_of<Cap::LogMaxCqSz>(caps, 23) - 1;
  attr.max_mr = power_of<Cap::LogMaxMkey>(caps, 24);
  attr.max_mw = (attr.device_cap_flags & IBV_DEVICE_MEM_WINDOW) != 0 ? attr.max_mr : 0;
  attr.max_pd = power_of<Cap::LogMaxPd>(caps);
  attr.max_qp_rd_atom = power_of<Cap::LogMaxRaResQp>(caps, 7);
  attr.max_qp_init_rd_atom = power_of<Cap::LogMaxRaReqQp>(caps, 7);
  attr.max_res_rd_atom = attr.max_qp_rd_atom * attr.max_qp;
  attr.atomic_cap = atomic_capability(info);
  attr.max_mcast_grp = power_of<Cap::LogMaxMcg>(caps);
  attr.max_mcast_qp_attach = Cap::MaxQpMcg::get(caps);
  attr.max_total_mcast_qp_attach =
      std::min<u64>(static_cast<u64>(attr.max_mcast_grp) * attr.max_mcast_qp_attach, INT32_MAX);
  attr.max_ah = INT32_MAX;
  attr.max_srq = power_of<Cap::LogMaxSrq>(caps);
  attr.max_srq_wr = power_of<Cap::LogMaxSrqSz>(caps, 15) - 1;
  attr.max_srq_sge = max_receive_wqe_bytes / kSegmentBytes - 1;
  attr.max_pkeys = info.is_ethernet() ? 1 : 128 << Cap::PkeyTableSize::get(caps);
  attr.local_ca_ack_delay = Cap::LocalCaAckDelay::get(caps);

  device.device_cap_flags_ex = attr.device_cap_flags;
  device.phys_port_cnt_ex = info.port_count;
  device.hca_core_clock = Cap::DeviceFrequencyKhz::get(caps);
  if (device.hca_core_clock != 0 && info.qp_clocks != hw::Clocks::kRealTime) {
    device.completion_timestamp_mask = INT64_MAX;
  }
  if (Cap::CqModeration::get(caps)) {
    device.cq_mod_caps = {hw::Cqc::CqMaxCount::kMax, hw::Cqc::CqPeriod::kMax};
  }
  if (Cap::DeviceMemory::get(caps) && hw::DeviceMemCap::Memic::get(info.memory_caps)) {
    device.max_dm_size = hw::DeviceMemCap::MaxMemicSize::get(info.memory_caps);
    device_memory_start = hw::DeviceMemCap::MemicBarStartAddr::get(info.memory_caps);
    device_memory_span = hw::DeviceMemCap::MemicBarSize::get(info.memory_caps);
    log_max_device_memory_alignment =
        hw::DeviceMemCap::LogMaxMemicAddrAlignment::get(info.memory_caps) + 6;
  }
}

}  // namespace uhca::verbs
