#include "model/card/firmware/qp_paths.h"

#include <algorithm>

namespace uhca::model {

using hw::Ads;
using hw::Qpc;

PortPath decode_path(ConstBytes path) {
  PortPath way;
  way.port = Ads::VhcaPortNum::get(path);
  way.pkey_index = Ads::PkeyIndex::get(path);
  way.ack_timeout = Ads::AckTimeout::get(path);
  AddressVector& vector = way.path;
  vector.dlid = static_cast<Lid>(Ads::Rlid::get(path));
  vector.sl = Ads::Sl::get(path);
  vector.path_bits = Ads::Mlid::get(path);
  vector.global = Ads::Grh::get(path) != 0;
  vector.gid_index = Ads::SrcAddrIndex::get(path);
  vector.traffic_class = Ads::Tclass::get(path);
  vector.hop_limit = Ads::HopLimit::get(path);
  vector.flow_label = Ads::FlowLabel::get(path);
  std::ranges::copy(Ads::RgidRip::of(path), vector.destination.begin());
  return way;
}

Migration migration_in(ConstBytes context) {
  const u32 code = Qpc::PmState::get(context);
  if (code == hw::kPathArmed) return Migration::kArmed;
  return code == hw::kPathRearm ? Migration::kRearm : Migration::kMigrated;
}

void follow_migration(Bytes context, Migration now) {
  if (migration_in(context) == Migration::kMigrated || now == Migration::kRearm) return;
  Qpc::PmState::set(context, now == Migration::kArmed ? hw::kPathArmed : hw::kPathMigrated);
  if (now == Migration::kMigrated)
    Qpc::PrimaryAddressPath::set(context, Qpc::SecondaryAddressPath::of(context));
}

void forget_alternate_path(Bytes context) {
  std::ranges::fill(Qpc::SecondaryAddressPath::of(context), 0);
  Qpc::PmState::set(context, hw::kPathMigrated);
}

Checked<> check_place(const Firmware& firmware, ConstBytes path) {
  TRY(valid_port(firmware, Ads::VhcaPortNum::get(path)));
  return at_most("pkey_index", Ads::PkeyIndex::get(path),
                 firmware.quirks.ethernet ? 0 : kHostPkeys - 1);
}

Checked<> check_address(const Firmware& firmware, ConstBytes path, bool connected) {
  if (const u32 rate = Ads::StatRate::get(path);
      (firmware.cap<hw::CmdHcaCap::StatRateSupport>() >> rate & 1) == 0) {
    return refuse(hw::Status::kBadParameter, "the card has no static rate of code {}", rate);
  }
  if (firmware.quirks.ethernet) return {};
  if (firmware.quirks.requires_grh && Ads::Grh::get(path) == 0 && connected)
    return refuse(hw::Status::kBadParameter, "the port requires a GRH, and the path has none");
  return at_most("src_addr_index", Ads::SrcAddrIndex::get(path), kHostGids - 1);
}

Checked<> check_migration(const Firmware& firmware, Migration before, u32 options,
                          ConstBytes context) {
  const ConstBytes alternate = Qpc::SecondaryAddressPath::of(context);
  if ((options & hw::kOptAlternatePath) != 0) {
    TRY(must_be("the capability apm", firmware.cap<hw::CmdHcaCap::Apm>(), 1));
    TRY(check_place(firmware, alternate));
    TRY(check_address(firmware, alternate, true));
  }
  switch (const u32 code = Qpc::PmState::get(context)) {
    case hw::kPathRearm:
      if (Ads::VhcaPortNum::get(alternate) != 0) return {};
      return refuse(hw::Status::kBadParameter, "a QP with no alternate path cannot rearm");
    case hw::kPathArmed:
      if (before == Migration::kArmed) return {};
      return refuse(hw::Status::kBadParameter, "only a packet from the peer arms a QP");
    case hw::kPathMigrated:
      if (before != Migration::kRearm) return {};
      return refuse(hw::Status::kBadQpState, "a QP cannot migrate until it is armed");
    default:
      return refuse(hw::Status::kBadParameter, "there is no pm_state {}", code);
  }
}

}  // namespace uhca::model
