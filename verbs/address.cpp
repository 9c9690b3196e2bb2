#include "verbs/address.h"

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

// The device's codes for the rates up to 120 Gb/s are the verbs' plus five. Zero is the link's
// rate.
u32 rate_code(const Context& context, u8 rate) {
  if (rate < IBV_RATE_2_5_GBPS || rate > IBV_RATE_120_GBPS) return 0;
  const u32 code = rate + 5;
  return (context.capabilities().static_rates >> code & 1) != 0 ? code : 0;
}

}  // namespace

Result<AddressHandle> make_address_handle(const Context& context, const ibv_ah_attr& attr) {
  TRY(check_address(context, attr));
  AddressHandle handle{};
  mlx5_wqe_av& vector = handle.vector;
  vector.stat_rate_sl = rate_code(context, attr.static_rate) << 4 | attr.sl;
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

Result<> write_address_path(const Context& context, const ibv_ah_attr& attr, Bytes path) {
  using hw::Ads;
  TRY(check_address(context, attr));
  Ads::Rlid::set(path, attr.dlid);
  Ads::Mlid::set(path, attr.src_path_bits);
  Ads::Sl::set(path, attr.sl);
  Ads::StatRate::set(path, rate_code(context, attr.static_rate));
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
