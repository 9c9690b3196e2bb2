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
  if (attr.is_global && attr.grh.sgid_index >= context.capabilities().gid_table_size) {
    return fail(EINVAL, "GID index {} is past the port's table of {}", attr.grh.sgid_index,
                context.capabilities().gid_table_size);
  }
  return {};
}

Result<> check_data_address(const Context& context, const ibv_ah_attr& attr) {
  TRY(check_address(context, attr));
  if (attr.is_global || !context.host().info().requires_grh(attr.port_num)) return {};
  return fail(EINVAL, "port {} requires a GRH: set is_global and the peer's GID", attr.port_num);
}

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
    constexpr u32 kHasGrh = 1 << 30;
    vector.tclass = attr.grh.traffic_class;
    vector.hop_limit = attr.grh.hop_limit;
    vector.grh_gid_fl =
        big_endian<u32>(kHasGrh | attr.grh.sgid_index << 20 | (attr.grh.flow_label & 0xfffff));
    std::memcpy(vector.rgid, attr.grh.dgid.raw, sizeof vector.rgid);
  }
  return handle;
}

}  // namespace

Result<AddressHandle> make_address_handle(const Context& context, const ibv_ah_attr& attr) {
  TRY(check_data_address(context, attr));
  return encode_address(context, attr);
}

Result<AddressHandle> make_smp_address_handle(const Context& context, const ibv_ah_attr& attr) {
  TRY(check_address(context, attr));
  return encode_address(context, attr);
}

Result<> write_address_path(const Context& context, const ibv_ah_attr& attr, Bytes path) {
  using hw::Ads;
  TRY(check_data_address(context, attr));
  Ads::Rlid::set(path, attr.dlid);
  Ads::Mlid::set(path, attr.src_path_bits);
  Ads::Sl::set(path, attr.sl);
  Ads::StatRate::set(path, TRY(rate_code(context, attr.static_rate)));
  if (attr.is_global) {
    Ads::Grh::set(path, true);
    Ads::SrcAddrIndex::set(path, attr.grh.sgid_index);
    Ads::HopLimit::set(path, attr.grh.hop_limit);
    Ads::Tclass::set(path, attr.grh.traffic_class);
    Ads::FlowLabel::set(path, attr.grh.flow_label);
    Ads::RgidRip::set(path, attr.grh.dgid.raw);
  }
  return {};
}

}  // namespace uhca::verbs
