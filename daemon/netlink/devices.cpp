#include "daemon/netlink/devices.h"

#include "base/byte_order.h"
#include "device/q_counters.h"
#include "verbs/capabilities.h"

namespace uhca::netlink {
namespace {

// Lists the port's counters by name. `put_more` takes each one's index and value.
Result<> put_counters(Message& message, device::Hca& hca, u8 port,
                      const std::function<void(u32, u32)>& put_more) {
  const auto counters = TRY(device::query_q_counters(hca.device(), port));
  if (counters.empty()) return fail(EINVAL, "{} has no hardware counters", hca.name());
  message.nest(RDMA_NLDEV_ATTR_STAT_HWCOUNTERS, [&] {
    for (u32 index = 0; index < counters.size(); ++index) {
      message.nest(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY, [&] {
        message.put(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME, counters[index].first);
        put_more(index, counters[index].second);
      });
    }
  });
  return {};
}

}  // namespace

void put_device(Message& message, device::Hca& hca) {
  const hw::DeviceInfo& info = hca.device().info();
  message.put<u32>(RDMA_NLDEV_ATTR_PORT_INDEX, hca.port_count());
  message.put<u64>(RDMA_NLDEV_ATTR_CAP_FLAGS, verbs::Capabilities(info).device.device_cap_flags_ex);
  message.put(RDMA_NLDEV_ATTR_FW_VERSION, info.firmware_version());
  message.put<u64>(RDMA_NLDEV_ATTR_NODE_GUID, raw(info.node_guid));
  message.put<u64>(RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, raw(info.system_image_guid));
  message.put<u8>(RDMA_NLDEV_ATTR_DEV_NODE_TYPE, IBV_NODE_CA);
  message.put<u8>(RDMA_NLDEV_ATTR_DEV_DIM, 0);  // The daemon's CQs have no adaptive moderation.
  message.put(RDMA_NLDEV_ATTR_DEV_PROTOCOL, info.is_ethernet() ? "roce" : "ib");
}

Result<> put_port(Message& message, device::Hca& hca, u8 port) {
  const ibv_port_attr attr = TRY(device::query_port(hca.device(), port));
  if (!hca.device().info().is_ethernet()) {
    const ibv_gid gid = TRY(device::query_gids(hca.device(), port)).at(0);
    message.put<u64>(RDMA_NLDEV_ATTR_CAP_FLAGS,
                     u64{attr.port_cap_flags2} << 32 | attr.port_cap_flags);
    message.put<u64>(RDMA_NLDEV_ATTR_SUBNET_PREFIX, load_be<u64>(gid.raw));
    message.put<u32>(RDMA_NLDEV_ATTR_LID, attr.lid);
    message.put<u32>(RDMA_NLDEV_ATTR_SM_LID, attr.sm_lid);
    message.put<u8>(RDMA_NLDEV_ATTR_LMC, attr.lmc);
  }
  message.put<u8>(RDMA_NLDEV_ATTR_PORT_STATE, attr.state);
  message.put<u8>(RDMA_NLDEV_ATTR_PORT_PHYS_STATE, attr.phys_state);
  return {};
}

void put_interface(Message& message, const daemon::Sysfs::Interface& interface) {
  if (interface.name.empty()) return;
  message.put<u32>(RDMA_NLDEV_ATTR_NDEV_INDEX, interface.index);
  message.put(RDMA_NLDEV_ATTR_NDEV_NAME, interface.name);
}

Result<> put_counter_values(Message& message, device::Hca& hca, u8 port) {
  return put_counters(message, hca, port, [&](u32 /*index*/, u32 value) {
    message.put<u64>(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_VALUE, value);
  });
}

Result<> put_counter_indexes(Message& message, device::Hca& hca, u8 port) {
  return put_counters(message, hca, port, [&](u32 index, u32 /*value*/) {
    message.put<u32>(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_INDEX, index);
  });
}

}  // namespace uhca::netlink
