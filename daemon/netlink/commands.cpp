#include "daemon/netlink/commands.h"

#include "daemon/netlink/devices.h"
#include "daemon/netlink/resources.h"

namespace uhca::netlink {
namespace {

Answer at_once(std::vector<Message> all) {
  return [all = std::move(all)](std::vector<Message>& messages) {
    messages.insert(messages.end(), all.begin(), all.end());
    return true;
  };
}

class Command {
 public:
  Command(daemon::Server& server, daemon::Node& node, const Query& query)
      : server_(server), node_(node), query_(query) {}

  Result<Answer> start(u32 command) const {
    switch (command) {
      case RDMA_NLDEV_CMD_GET:
        return about_adapters([](Message& out, const Adapter& each) { put_device(out, each.hca); });
      case RDMA_NLDEV_CMD_RES_GET:
        return about_adapters(put_summary);
      case RDMA_NLDEV_CMD_PORT_GET:
        return about_ports([this](Message& out, device::Hca& hca, u8 port) -> Result<> {
          TRY(put_port(out, hca, port));
          if (hca.device().info().is_ethernet())
            put_interface(out, node_.sysfs().interface_on(hca, port));
          return {};
        });
      case RDMA_NLDEV_CMD_STAT_GET:
        return query_.has(RDMA_NLDEV_ATTR_STAT_RES) ? about_bound_counters()
                                                    : about_ports(put_counter_values);
      case RDMA_NLDEV_CMD_STAT_GET_STATUS:
        return about_ports(put_counter_indexes);
      case RDMA_NLDEV_CMD_SYS_GET:
        return about_system();
      case RDMA_NLDEV_CMD_SET:
      case RDMA_NLDEV_CMD_NEWLINK:
      case RDMA_NLDEV_CMD_DELLINK:
      case RDMA_NLDEV_CMD_SYS_SET:
      case RDMA_NLDEV_CMD_STAT_SET:
      case RDMA_NLDEV_CMD_STAT_DEL:
        return fail(EOPNOTSUPP, "nothing can be changed through RDMA netlink");
      case RDMA_NLDEV_CMD_GET_CHARDEV:
      case RDMA_NLDEV_CMD_RES_QP_GET_RAW:
      case RDMA_NLDEV_CMD_RES_CQ_GET_RAW:
      case RDMA_NLDEV_CMD_RES_MR_GET_RAW:
        return fail(EOPNOTSUPP, "there are no character devices or raw contexts to show");
      default:
        const Adapter named = TRY(named_adapter());
        const u8 port = query_.has(RDMA_NLDEV_ATTR_PORT_INDEX) ? TRY(named_port(named)) : 0;
        return list_resources(query_, command, named, port);
    }
  }

 private:
  Result<Adapter> adapter(u32 index) const {
    if (index >= node_.hcas().size()) return fail(EINVAL, "the node has no device {}", index);
    return Adapter{server_, node_, *node_.hcas()[index], index};
  }

  Result<Adapter> named_adapter() const {
    return adapter(TRY(query_.number(RDMA_NLDEV_ATTR_DEV_INDEX)));
  }

  Result<u8> named_port(const Adapter& named) const {
    const u32 port = TRY(query_.number(RDMA_NLDEV_ATTR_PORT_INDEX));
    if (port == 0 || port > named.hca.port_count())
      return fail(EINVAL, "{} has no port {}", named.hca.name(), port);
    return static_cast<u8>(port);
  }

  // A dump is about every adapter, and any other query about the one that it names.
  Result<Answer> about_adapters(void (*put)(Message&, const Adapter&)) const {
    const u32 first = query_.is_dump() ? 0 : TRY(named_adapter()).index;
    const size_t end = query_.is_dump() ? node_.hcas().size() : first + 1;
    std::vector<Message> messages;
    for (u32 index = first; index < end; ++index) {
      const Adapter each = TRY(adapter(index));
      put(messages.emplace_back(each.message(query_)), each);
    }
    return at_once(std::move(messages));
  }

  // A dump is about every port of an adapter, and any other query about the one that it names.
  Result<Answer> about_ports(const std::function<Result<>(Message&, device::Hca&, u8)>& put) const {
    const Adapter named = TRY(named_adapter());
    const u8 first = query_.is_dump() ? 1 : TRY(named_port(named));
    const u8 last = query_.is_dump() ? named.hca.port_count() : first;
    std::vector<Message> messages;
    for (u32 port = first; port <= last; ++port) {
      Message& message = messages.emplace_back(named.message(query_));
      message.put<u32>(RDMA_NLDEV_ATTR_PORT_INDEX, port);
      TRY(put(message, named.hca, port));
    }
    return at_once(std::move(messages));
  }

  // Linux can give a QP or a memory region counters of its own. Here none has any.
  Result<Answer> about_bound_counters() const {
    TRY(named_adapter());
    if (query_.is_dump()) return at_once({});
    if (!query_.has(RDMA_NLDEV_ATTR_STAT_MODE)) return fail(EINVAL, "there is no such counter");
    return about_ports([](Message& out, device::Hca& /*hca*/, u8 /*port*/) -> Result<> {
      out.put<u32>(RDMA_NLDEV_ATTR_STAT_MODE, RDMA_COUNTER_MODE_NONE);
      return {};
    });
  }

  Answer about_system() const {
    Message message(query_);
    message.put<u8>(RDMA_NLDEV_SYS_ATTR_NETNS_MODE, 1);  // Every namespace sees the devices.
    message.put<u8>(RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK, 1);
    return at_once({message});
  }

  daemon::Server& server_;
  daemon::Node& node_;
  const Query& query_;
};

}  // namespace

Result<Answer> start_answer(daemon::Server& server, daemon::Node& node, const Query& query) {
  const u32 type = query.header().nlmsg_type;
  if (!query.is_whole()) return fail(EINVAL, "the message or an attribute has a wrong length");
  // Linux does nothing for a control message or for one that is not a request.
  if (type < NLMSG_MIN_TYPE || (query.header().nlmsg_flags & NLM_F_REQUEST) == 0)
    return at_once({});
  if (RDMA_NL_GET_CLIENT(type) != RDMA_NL_NLDEV)
    return fail(EINVAL, "message type {:#x} is not about devices", type);
  return Command(server, node, query).start(RDMA_NL_GET_OP(type));
}

}  // namespace uhca::netlink
