#include "verbs/queues/alternate_path.h"

#include "hw/layout/qp.h"
#include "verbs/address.h"

namespace uhca::verbs {
namespace {

// The order is that of ibv_mig_state.
constexpr std::array kMigrationCodes{hw::kPathMigrated, hw::kPathRearm, hw::kPathArmed};

Result<> check_alternate_path(const Context& context, const ibv_qp_attr& attr) {
  const ibv_device_attr& limits = context.limits();
  if (attr.alt_port_num < 1 || attr.alt_port_num > limits.phys_port_cnt) {
    return fail(EINVAL, "alt_port_num must be 1 to {}, not {}", limits.phys_port_cnt,
                attr.alt_port_num);
  }
  if (attr.alt_ah_attr.port_num != attr.alt_port_num) {
    return fail(EINVAL, "alt_ah_attr.port_num is {}, and must equal alt_port_num, which is {}",
                attr.alt_ah_attr.port_num, attr.alt_port_num);
  }
  if (attr.alt_pkey_index >= limits.max_pkeys) {
    return fail(EINVAL, "alt_pkey_index must be 0 to {}, not {}", limits.max_pkeys - 1,
                attr.alt_pkey_index);
  }
  return {};
}

Result<> check_migration_state(ibv_mig_state now, const ibv_qp_attr& next) {
  const u32 wanted = from_bytes<u32>(bytes_of(next.path_mig_state));  // It may be any number.
  if (wanted >= kMigrationCodes.size())
    return fail(EINVAL, "path_mig_state {} is no ibv_mig_state", wanted);
  if (wanted == IBV_MIG_REARM && next.alt_port_num == 0)
    return fail(EINVAL, "IBV_MIG_REARM needs an alternate path: add IBV_QP_ALT_PATH");
  if (wanted == IBV_MIG_ARMED && now != IBV_MIG_ARMED)
    return fail(EINVAL, "only the device arms a QP: ask for IBV_MIG_REARM at both ends");
  if (wanted == IBV_MIG_MIGRATED && now == IBV_MIG_REARM) {
    return fail(EINVAL,
                "the QP cannot migrate until it is armed: the peer must ask for IBV_MIG_REARM "
                "too, and a packet must then come from it");
  }
  return {};
}

}  // namespace

Result<> check_migration(const Context& context, ibv_mig_state now, const ibv_qp_attr& next,
                         u32 mask) {
  const bool loads = (mask & IBV_QP_ALT_PATH) != 0;
  const bool sets = (mask & IBV_QP_PATH_MIG_STATE) != 0;
  if ((context.limits().device_cap_flags & IBV_DEVICE_AUTO_PATH_MIG) == 0 &&
      (loads || (sets && from_bytes<u32>(bytes_of(next.path_mig_state)) != IBV_MIG_MIGRATED))) {
    return fail(EOPNOTSUPP, "the device has no automatic path migration, which needs InfiniBand");
  }
  if (loads) TRY(check_alternate_path(context, next));
  return sets ? check_migration_state(now, next) : Result<>{};
}

Result<> write_migration(const Context& context, Bytes qpc, const ibv_qp_attr& attr, u32 mask) {
  if (mask & IBV_QP_PATH_MIG_STATE)
    hw::Qpc::PmState::set(qpc, kMigrationCodes[attr.path_mig_state]);
  if ((mask & IBV_QP_ALT_PATH) == 0) return {};
  const Bytes path = hw::Qpc::SecondaryAddressPath::of(qpc);
  // Only Ethernet needs the QPs' numbers.
  if (const Result<> written = write_address_path(context, attr.alt_ah_attr, {}, {}, path);
      !written)
    return fail(written.error().code, "alt_ah_attr: {}", written.error().message);
  hw::Ads::VhcaPortNum::set(path, attr.alt_port_num);
  hw::Ads::PkeyIndex::set(path, attr.alt_pkey_index);
  hw::Ads::AckTimeout::set(path, attr.alt_timeout);
  return {};
}

void read_migration(ConstBytes qpc, ibv_qp_attr& attr) {
  using hw::Ads;
  const ConstBytes primary = hw::Qpc::PrimaryAddressPath::of(qpc);
  const ConstBytes alternate = hw::Qpc::SecondaryAddressPath::of(qpc);
  if (Ads::Rlid::get(alternate) == 0 && attr.alt_port_num == 0) return;
  const u32 code = hw::Qpc::PmState::get(qpc);
  attr.path_mig_state = code == hw::kPathArmed   ? IBV_MIG_ARMED
                        : code == hw::kPathRearm ? IBV_MIG_REARM
                                                 : IBV_MIG_MIGRATED;
  attr.ah_attr = read_address_path(primary);
  attr.port_num = Ads::VhcaPortNum::get(primary);
  attr.pkey_index = Ads::PkeyIndex::get(primary);
  attr.timeout = Ads::AckTimeout::get(primary);
  attr.alt_ah_attr = read_address_path(alternate);
  attr.alt_port_num = Ads::VhcaPortNum::get(alternate);
  attr.alt_pkey_index = Ads::PkeyIndex::get(alternate);
  attr.alt_timeout = Ads::AckTimeout::get(alternate);
}

}  // namespace uhca::verbs
