#include "verbs/address.h"

#include <algorithm>
#include <array>
#include <optional>

#include "hw/layout/qp.h"

namespace uhca::verbs {
namespace {

Result<> check_address(const Context& context, const ibv_ah_attr& attr) {
  TRY(context.check_port(attr.port_num));
  if (attr.sl > 15) return fail(EINVAL, "service level {} is past 15", attr.sl);
  if (attr.is_global && !context.host().info().is_ethernet() &&
      attr.grh.sgid_index >= context.capabilities().gid_table_size) {
    return fail(EINVAL, "GID index {} is past the port's table of {}", attr.grh.sgid_index,
                context.capabilities().gid_table_size);
  }
  return {};
}

Result<> check_data_address(const Context& context, const ibv_ah_attr& attr) {
  TRY(check_address(context, attr));
  if (attr.is_global || !context.host().info().requires_grh(attr.port_num)) return {};
  if (context.host().info().is_ethernet()) {
    return fail(
        EINVAL,
        "port {} is Ethernet, which has no LIDs, so the address needs a GRH: set is_global, "
        "sgid_index and the peer's GID (perftest's -x, and the ping-pongs' -g)",
        attr.port_num);
  }
  return fail(EINVAL, "port {} requires a GRH: set is_global and the peer's GID", attr.port_num);
}

constexpr u32 kHasGrh = 1 << 30;
constexpr u8 kRate800Gbps = 23;  // Older libibverbs has no name for it.

// Returns the device's code for a rate, where it has one.
std::optional<u32> exact_rate_code(u8 rate) {
  constexpr std::array kFirstCodes{IBV_RATE_MAX,      IBV_RATE_56_GBPS,  IBV_RATE_25_GBPS,
                                   IBV_RATE_100_GBPS, IBV_RATE_200_GBPS, IBV_RATE_50_GBPS,
                                   IBV_RATE_400_GBPS};
  if (rate >= IBV_RATE_2_5_GBPS && rate <= IBV_RATE_120_GBPS) return rate + 5;
  const auto* found = std::ranges::find(kFirstCodes, rate);
  return found != kFirstCodes.end() ? std::optional<u32>(found - kFirstCodes.begin())
                                    : std::nullopt;
}

// As under Linux, a rate that the device lacks gives way to the one before it in ibv_rate, which is
// not always slower. Zero is the link's rate.
Result<u32> rate_code(const Context& context, u8 rate) {
  if (rate == IBV_RATE_MAX || rate == kRate800Gbps) return 0;
  if (rate < IBV_RATE_2_5_GBPS || rate > kRate800Gbps) {
    return fail(EINVAL, "static_rate {} is no ibv_rate", rate);
  }
  for (; rate >= IBV_RATE_2_5_GBPS; --rate) {
    const std::optional<u32> code = exact_rate_code(rate);
    if (code && (context.capabilities().static_rates >> *code & 1) != 0) return *code;
  }
  return 0;
}

AddressHandle encode_address(const Context& context, const ibv_ah_attr& attr) {
  AddressHandle handle{};
  mlx5_wqe_av& vector = handle.vector;
  // Unlike a QP, an address handle takes an unknown rate for the link's, as rdma-core's does.
  vector.stat_rate_sl = rate_code(context, attr.static_rate).value_or(0) << 4 | attr.sl;
  vector.fl_mlid = attr.src_path_bits & 0x7f;
  vector.rlid = big_endian(attr.dlid);
  if (attr.is_global) {
    vector.tclass = attr.grh.traffic_class;
    vector.hop_limit = attr.grh.hop_limit;
    vector.grh_gid_fl =
        big_endian<u32>(kHasGrh | attr.grh.sgid_index << 20 | (attr.grh.flow_label & 0xfffff));
    std::memcpy(vector.rgid, attr.grh.dgid.raw, sizeof vector.rgid);
  }
  return handle;
}

void write_roce_path(const ibv_ah_attr& attr, const RocePeer& peer, u32 default_flow_label,
                     Bytes path) {
  using hw::Ads;
  Ads::Rmac4732::set(path, ib::number_of(peer.mac) >> 32);
  Ads::Rmac310::set(path, ib::number_of(peer.mac));
  Ads::EthPrio::set(path, attr.sl);
  Ads::HopLimit::set(path, peer.hop_limit);
  if (peer.version != ib::RoceVersion::kV2) return;
  const u32 flow_label = attr.grh.flow_label & Ads::FlowLabel::kMax;
  Ads::UdpSport::set(path, ib::source_port_for(flow_label != 0 ? flow_label : default_flow_label));
  Ads::Dscp::set(path, attr.grh.traffic_class >> 2);
}

}  // namespace

// As in rdma-core, a handle keeps the program's hop limit, and one with no flow label takes any
// port.
AddressHandle make_address_handle(const Context& context, const ibv_ah_attr& attr,
                                  const RocePeer& peer) {
  AddressHandle handle = encode_address(context, attr);
  mlx5_wqe_av& vector = handle.vector;
  const u32 flow_label = attr.grh.flow_label & hw::Ads::FlowLabel::kMax;
  const u16 source_port = ib::source_port_for(flow_label != 0 ? flow_label : arc4random());
  vector.stat_rate_sl = (vector.stat_rate_sl & 0xf0) | (attr.sl & 7) << 1;
  vector.fl_mlid = 0;
  vector.rlid = peer.version == ib::RoceVersion::kV2 ? big_endian(source_port) : 0;
  vector.grh_gid_fl &= ~big_endian(kHasGrh);
  std::ranges::copy(peer.mac, vector.rmac);
  return handle;
}

Result<AddressHandle> make_address_handle(const Context& context, const ibv_ah_attr& attr) {
  TRY(check_data_address(context, attr));
  if (context.host().info().is_ethernet())
    return make_address_handle(context, attr, TRY(context.host().find_peer(attr)));
  return encode_address(context, attr);
}

Result<AddressHandle> make_smp_address_handle(const Context& context, const ibv_ah_attr& attr) {
  TRY(check_address(context, attr));
  return encode_address(context, attr);
}

Result<> write_address_path(const Context& context, const ibv_ah_attr& attr, QpNumber own,
                            QpNumber remote, Bytes path) {
  using hw::Ads;
  TRY(check_data_address(context, attr));
  Ads::StatRate::set(path, TRY(rate_code(context, attr.static_rate)));
  if (attr.is_global) {
    Ads::SrcAddrIndex::set(path, attr.grh.sgid_index);
    Ads::HopLimit::set(path, attr.grh.hop_limit);
    Ads::Tclass::set(path, attr.grh.traffic_class);
    Ads::FlowLabel::set(path, attr.grh.flow_label);
    Ads::RgidRip::set(path, attr.grh.dgid.raw);
  }
  if (context.host().info().is_ethernet()) {
    write_roce_path(attr, TRY(context.host().find_peer(attr)), ib::flow_label_for(own, remote),
                    path);
    return {};
  }
  Ads::Rlid::set(path, attr.dlid);
  Ads::Mlid::set(path, attr.src_path_bits);
  Ads::Sl::set(path, attr.sl);
  Ads::Grh::set(path, attr.is_global != 0);
  return {};
}

ibv_ah_attr read_address_path(ConstBytes path) {
  using hw::Ads;
  ibv_ah_attr attr{};
  attr.dlid = Ads::Rlid::get(path);
  attr.sl = Ads::Sl::get(path);
  attr.src_path_bits = Ads::Mlid::get(path);
  attr.is_global = Ads::Grh::get(path);
  attr.port_num = Ads::VhcaPortNum::get(path);
  for (u8 rate = IBV_RATE_MAX; rate < kRate800Gbps; ++rate) {
    if (exact_rate_code(rate) == Ads::StatRate::get(path)) attr.static_rate = rate;
  }
  std::ranges::copy(Ads::RgidRip::of(path), attr.grh.dgid.raw);
  attr.grh.flow_label = Ads::FlowLabel::get(path);
  attr.grh.sgid_index = Ads::SrcAddrIndex::get(path);
  attr.grh.hop_limit = Ads::HopLimit::get(path);
  attr.grh.traffic_class = Ads::Tclass::get(path);
  return attr;
}

}  // namespace uhca::verbs
