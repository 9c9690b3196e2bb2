#include "daemon/netlink/resources.h"

#include <algorithm>

#include "daemon/rdma_cm/stack.h"

namespace uhca::netlink {
namespace {

using daemon::Identifier;
using device::ObjectKey;
using device::ObjectType;

constexpr size_t kEntriesPerTurn = 128;
constexpr size_t kMaxRangesOfQps = 190;  // So many fit in a message about an SRQ.

// These are the kernel's numbers, which no public header has.
enum class QpType : u8 {
  kSmi,
  kGsi,
  kRc,
  kUc,
  kUd,
  kRawPacket = 8,
  kXrcInitiator,
  kXrcTarget,
  kDriver = 0xff
};
enum class CmState : u8 {
  kIdle,
  kAddressQuery,
  kAddressResolved,
  kRouteQuery,
  kRouteResolved,
  kConnect,
  kAddressBound = 7,
  kListen,
  kDeviceRemoval
};

struct Entry {
  u32 number = 0;
  u32 port = 0;  // It is zero for a resource that is on no one port.
  Owner owner;
  std::function<void(Message&)> put_details;
};
using Entries = std::vector<Entry>;

void put_context(Message& message, const Owner& owner) {
  if (owner.pid != 0) message.put<u32>(RDMA_NLDEV_ATTR_RES_CTXN, owner.context);
}

QpType type_of(const status::Qp& qp) {
  using enum QpType;
  static const std::map<std::string_view, QpType> kTypes{
      {"SMI", kSmi}, {"GSI", kGsi}, {"RC", kRc},
      {"UC", kUc},   {"UD", kUd},   {status::kRawPacketType, kRawPacket}};
  if (qp.type == "XRC") return qp.send_queue ? kXrcInitiator : kXrcTarget;
  return kTypes.contains(qp.type) ? kTypes.at(qp.type) : kDriver;
}

void put_qp(Message& message, const status::Qp& qp, const Owner& owner) {
  using enum QpType;
  // The order is that of ibv_qp_state.
  static constexpr std::array kStates{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  const QpType type = type_of(qp);
  if (type == kRc || type == kUc) {
    message.put<u32>(RDMA_NLDEV_ATTR_RES_RQPN, qp.remote_qp.value_or(0));
    message.put<u32>(RDMA_NLDEV_ATTR_RES_RQ_PSN, qp.next_receive_psn);
  }
  message.put<u32>(RDMA_NLDEV_ATTR_RES_SQ_PSN, qp.next_send_psn);
  if (type == kRc || type == kUc || type == kXrcInitiator || type == kXrcTarget)
    message.put<u8>(RDMA_NLDEV_ATTR_RES_PATH_MIG_STATE, qp.migration == "armed" ? IBV_MIG_ARMED
                                                        : qp.migration == "rearm"
                                                            ? IBV_MIG_REARM
                                                            : IBV_MIG_MIGRATED);
  message.put<u8>(RDMA_NLDEV_ATTR_RES_TYPE, raw(type));
  message.put<u8>(RDMA_NLDEV_ATTR_RES_STATE,
                  std::ranges::find(kStates, qp.state) - kStates.begin());
  if (owner.pid != 0 && type != kXrcTarget) message.put<u32>(RDMA_NLDEV_ATTR_RES_PDN, qp.pd);
}

Entries list_qps(const Adapter& /*adapter*/, const Inventory& inventory) {
  Entries entries;
  for (const status::Qp& qp : inventory.described().qps) {
    ObjectKey key{ObjectType::kQp, qp.number};
    if (qp.type == status::kRawPacketType)
      key.type = qp.send_queue ? ObjectType::kSq : ObjectType::kRq;
    const Owner& owner = inventory.owners().at(key);
    // Firmware gives QP0 and QP1 numbers like any other's.
    const u32 number = qp.type == "SMI" ? 0 : qp.type == "GSI" ? 1 : qp.number;
    entries.push_back({number, qp.port, owner, [&](Message& out) { put_qp(out, qp, owner); }});
  }
  return entries;
}

Entries list_cqs(const Adapter& /*adapter*/, const Inventory& inventory) {
  Entries entries;
  for (const status::Cq& cq : inventory.described().cqs) {
    const ObjectKey key{ObjectType::kCq, cq.number};
    entries.push_back({cq.number, 0, inventory.owners().at(key), [&, key](Message& out) {
                         out.put<u32>(RDMA_NLDEV_ATTR_RES_CQE, cq.size - 1);
                         out.put<u64>(RDMA_NLDEV_ATTR_RES_USECNT, inventory.users_of(key).size());
                         out.put<u8>(RDMA_NLDEV_ATTR_DEV_DIM, 0);
                         put_context(out, inventory.owners().at(key));
                       }});
  }
  return entries;
}

Entries list_mrs(const Adapter& /*adapter*/, const Inventory& inventory) {
  Entries entries;
  for (const status::Mr& mr : inventory.described().mrs) {
    const u32 index = mr.key >> 8;
    const Owner& owner = inventory.owners().at({ObjectType::kKey, index});
    entries.push_back({index, 0, owner, [&](Message& out) {
                         out.put<u32>(RDMA_NLDEV_ATTR_RES_RKEY, mr.key);
                         out.put<u32>(RDMA_NLDEV_ATTR_RES_LKEY, mr.key);
                         out.put<u64>(RDMA_NLDEV_ATTR_RES_MRLEN, mr.length);
                         if (owner.pid != 0) out.put<u32>(RDMA_NLDEV_ATTR_RES_PDN, mr.pd);
                       }});
  }
  return entries;
}

Entries list_pds(const Adapter& /*adapter*/, const Inventory& inventory) {
  Entries entries;
  for (const auto& pd : inventory.owners()) {
    if (pd.first.type != ObjectType::kPd) continue;
    entries.push_back({static_cast<u32>(pd.first.number), 0, pd.second, [&](Message& out) {
                         out.put<u64>(RDMA_NLDEV_ATTR_RES_USECNT,
                                      inventory.users_of(pd.first).size());
                         put_context(out, pd.second);
                       }});
  }
  return entries;
}

Entries list_contexts(const Adapter& /*adapter*/, const Inventory& inventory) {
  Entries entries;
  for (const auto& [uar, owner] : inventory.owners()) {
    if (owner.pid != 0 && uar.number == owner.context)
      entries.push_back({owner.context, 0, owner, [](Message& /*out*/) {}});
  }
  return entries;
}

// `numbers` is in ascending order.
void put_ranges_of_qps(Message& message, std::span<const u32> numbers) {
  for (size_t ranges = 0; ranges < kMaxRangesOfQps && !numbers.empty(); ++ranges) {
    size_t length = 1;
    while (length < numbers.size() && numbers[length] == numbers[0] + length) ++length;
    message.nest(RDMA_NLDEV_ATTR_RES_QP_ENTRY, [&] {
      if (length == 1) return message.put<u32>(RDMA_NLDEV_ATTR_RES_LQPN, numbers[0]);
      message.put<u32>(RDMA_NLDEV_ATTR_MIN_RANGE, numbers[0]);
      message.put<u32>(RDMA_NLDEV_ATTR_MAX_RANGE, numbers[length - 1]);
    });
    numbers = numbers.subspan(length);
  }
}

Entries list_srqs(const Adapter& /*adapter*/, const Inventory& inventory) {
  Entries entries;
  for (const status::Srq& srq : inventory.described().srqs) {
    const ObjectKey key{srq.xrc ? ObjectType::kXrcSrq : ObjectType::kSrq, srq.number};
    entries.push_back({srq.number, 0, inventory.owners().at(key), [&, key](Message& out) {
                         out.put<u8>(RDMA_NLDEV_ATTR_RES_TYPE,
                                     srq.xrc ? IBV_SRQT_XRC : IBV_SRQT_BASIC);
                         out.put<u32>(RDMA_NLDEV_ATTR_RES_PDN, srq.pd);
                         if (srq.cq) out.put<u32>(RDMA_NLDEV_ATTR_RES_CQN, *srq.cq);
                         out.nest(RDMA_NLDEV_ATTR_RES_QP,
                                  [&] { put_ranges_of_qps(out, inventory.users_of(key)); });
                       }});
  }
  return entries;
}

CmState state_of(const Identifier& identifier) {
  switch (identifier.state()) {
    using enum Identifier::State;
    case kIdle:
      return CmState::kIdle;
    case kBound:
      return CmState::kAddressBound;
    case kResolvingAddress:
      return CmState::kAddressQuery;
    case kAddressResolved:
      return CmState::kAddressResolved;
    case kResolvingRoute:
      return CmState::kRouteQuery;
    case kRouteResolved:
      return CmState::kRouteResolved;
    case kConnecting:
      return CmState::kConnect;
    case kListening:
      return CmState::kListen;
    case kRemoved:
      return CmState::kDeviceRemoval;
  }
  std::unreachable();
}

QpType type_of(const mad::cm::Connection& connection) {
  if (connection.service() == mad::cm::Service::kXrc)
    return connection.is_active() ? QpType::kXrcInitiator : QpType::kXrcTarget;
  return connection.service() == mad::cm::Service::kUc ? QpType::kUc : QpType::kRc;
}

// An identifier that listens on a wildcard address has no port, and is on every adapter.
bool is_on(const Identifier& identifier, const device::Hca& hca) {
  return identifier.port() != nullptr ? &identifier.port()->hca() == &hca
                                      : identifier.state() == Identifier::State::kListening;
}

void put_address(Message& message, rdma_nldev_attr type, const daemon::SocketAddress& address) {
  std::array<u8, sizeof(sockaddr_storage)> storage{};
  if (address.family == AF_UNSPEC) return;
  address.encode(storage);
  message.put(type, storage);
}

// The identifier may be gone by the time of its message, so its entry has a copy of each detail.
Entry entry_of(const Identifier& identifier) {
  const mad::cm::Connection* connection = identifier.connection();
  const u32 qp = connection != nullptr ? raw(connection->local().qp) : 0;
  const auto put = [qp, type = qp != 0 ? type_of(*connection) : QpType::kRc,
                    state = state_of(identifier), binding = identifier.binding(),
                    to = identifier.destination()](Message& out) {
    if (qp != 0) {
      out.put<u32>(RDMA_NLDEV_ATTR_RES_LQPN, qp);
      out.put<u8>(RDMA_NLDEV_ATTR_RES_TYPE, raw(type));
    }
    out.put<u32>(RDMA_NLDEV_ATTR_RES_PS, binding.space);
    out.put<u8>(RDMA_NLDEV_ATTR_RES_STATE, raw(state));
    put_address(out, RDMA_NLDEV_ATTR_RES_SRC_ADDR, binding.address);
    put_address(out, RDMA_NLDEV_ATTR_RES_DST_ADDR, to);
  };
  return {identifier.number(),
          identifier.port() != nullptr ? identifier.port()->number() : 0U,
          {identifier.queue().client().pid},
          put};
}

Entries list_identifiers(const Adapter& adapter, const Inventory& /*inventory*/) {
  Entries entries;
  for (const auto& [number, identifier] : adapter.node.cm().identifiers()) {
    if (is_on(*identifier, adapter.hca)) entries.push_back(entry_of(*identifier));
  }
  return entries;
}

struct Kind {
  rdma_nldev_command command;
  rdma_nldev_attr table;
  rdma_nldev_attr entry;
  rdma_nldev_attr number;
  Entries (*list)(const Adapter&, const Inventory&);
  std::vector<ObjectType> needs;  // These are the kind's own types, and those that can use them.
};

const Kind* find_kind(u32 command) {
  using enum ObjectType;
  // clang-format off
  static const std::array<Kind, 7> kKinds{{
      {RDMA_NLDEV_CMD_RES_PD_GET, RDMA_NLDEV_ATTR_RES_PD, RDMA_NLDEV_ATTR_RES_PD_ENTRY,
       RDMA_NLDEV_ATTR_RES_PDN, list_pds, {kPd, kQp, kSq, kRq, kKey, kSrq, kXrcSrq}},
      {RDMA_NLDEV_CMD_RES_CQ_GET, RDMA_NLDEV_ATTR_RES_CQ, RDMA_NLDEV_ATTR_RES_CQ_ENTRY,
       RDMA_NLDEV_ATTR_RES_CQN, list_cqs, {kCq, kQp, kSq, kRq, kXrcSrq}},
      {RDMA_NLDEV_CMD_RES_QP_GET, RDMA_NLDEV_ATTR_RES_QP, RDMA_NLDEV_ATTR_RES_QP_ENTRY,
       RDMA_NLDEV_ATTR_RES_LQPN, list_qps, {kQp, kSq, kRq}},
      {RDMA_NLDEV_CMD_RES_CM_ID_GET, RDMA_NLDEV_ATTR_RES_CM_ID, RDMA_NLDEV_ATTR_RES_CM_ID_ENTRY,
       RDMA_NLDEV_ATTR_RES_CM_IDN, list_identifiers, {}},
      {RDMA_NLDEV_CMD_RES_MR_GET, RDMA_NLDEV_ATTR_RES_MR, RDMA_NLDEV_ATTR_RES_MR_ENTRY,
       RDMA_NLDEV_ATTR_RES_MRN, list_mrs, {kKey}},
      {RDMA_NLDEV_CMD_RES_CTX_GET, RDMA_NLDEV_ATTR_RES_CTX, RDMA_NLDEV_ATTR_RES_CTX_ENTRY,
       RDMA_NLDEV_ATTR_RES_CTXN, list_contexts, {kUar}},
      {RDMA_NLDEV_CMD_RES_SRQ_GET, RDMA_NLDEV_ATTR_RES_SRQ, RDMA_NLDEV_ATTR_RES_SRQ_ENTRY,
       RDMA_NLDEV_ATTR_RES_SRQN, list_srqs, {kSrq, kXrcSrq, kQp}},
  }};
  // clang-format on
  const auto* found = std::ranges::find(kKinds, command, &Kind::command);
  return found != kKinds.end() ? found : nullptr;
}

// A Listing answers one query. It takes the inventory, and then sends the entries.
class Listing {
 public:
  Listing(const Query& query, const Kind& kind, const Adapter& adapter, u8 port,
          std::optional<u32> number)
      : query_(query),
        kind_(kind),
        adapter_(adapter),
        port_(port),
        number_(number),
        inventory_(adapter.server, adapter.hca, kind.needs) {}

  Result<bool> advance(std::vector<Message>& messages) {
    if (!entries_) {
      if (!TRY(inventory_.advance())) return false;
      entries_ = kind_.list(adapter_, inventory_);
      std::erase_if(*entries_, [&](const Entry& entry) {
        return (port_ != 0 && entry.port != port_) || (number_ && entry.number != *number_);
      });
      if (number_ && entries_->empty()) return fail(ENOENT, "there is no resource {}", *number_);
      if (number_) entries_->resize(1);
    }
    const size_t end = std::min(sent_ + kEntriesPerTurn, entries_->size());
    for (; sent_ < end; ++sent_) messages.push_back(message_about((*entries_)[sent_]));
    return sent_ == entries_->size();
  }

 private:
  Message message_about(const Entry& entry) const {
    Message message = adapter_.message(query_);
    const auto put_entry = [&] {
      if (entry.port != 0) message.put<u32>(RDMA_NLDEV_ATTR_PORT_INDEX, entry.port);
      message.put<u32>(kind_.number, entry.number);
      entry.put_details(message);
      if (entry.owner.pid != 0) return message.put<u32>(RDMA_NLDEV_ATTR_RES_PID, entry.owner.pid);
      message.put(RDMA_NLDEV_ATTR_RES_KERN_NAME, "uhca");
    };
    if (query_.is_dump()) {
      message.nest(kind_.table, [&] { message.nest(kind_.entry, put_entry); });
    } else {
      put_entry();
    }
    return message;
  }

  const Query& query_;
  const Kind& kind_;
  Adapter adapter_;
  u8 port_;
  std::optional<u32> number_;
  Inventory inventory_;
  std::optional<Entries> entries_;
  size_t sent_ = 0;
};

}  // namespace

void put_summary(Message& message, const Adapter& adapter) {
  using enum ObjectType;
  std::map<ObjectType, u64> counts;
  for (const auto& [key, object] : adapter.hca.registry().objects()) {
    if (key.type != kKey || status::is_region(object)) ++counts[key.type];
    if (status::is_raw_packet_qp(key, object)) ++counts[kQp];
  }
  const u64 identifiers =
      std::ranges::count_if(adapter.node.cm().identifiers(),
                            [&](const auto& each) { return is_on(*each.second, adapter.hca); });
  const Inventory uars(adapter.server, adapter.hca, std::array{kUar});
  const std::array<std::pair<const char*, u64>, 7> summary{{
      {"pd", counts[kPd]},
      {"cq", counts[kCq]},
      {"qp", counts[kQp]},
      {"cm_id", identifiers},
      {"mr", counts[kKey]},
      {"ctx", list_contexts(adapter, uars).size()},
      {"srq", counts[kSrq] + counts[kXrcSrq]},
  }};
  message.nest(RDMA_NLDEV_ATTR_RES_SUMMARY, [&] {
    for (const auto& line : summary) {
      message.nest(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY, [&] {
        message.put(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_NAME, line.first);
        message.put<u64>(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_CURR, line.second);
      });
    }
  });
}

Result<Answer> list_resources(const Query& query, u32 command, const Adapter& adapter, u8 port) {
  const Kind* kind = find_kind(command);
  if (kind == nullptr) return fail(EINVAL, "RDMA netlink has no command {}", command);
  std::optional<u32> number;
  if (!query.is_dump()) number = TRY(query.number(kind->number));
  return std::bind_front(&Listing::advance,
                         std::make_shared<Listing>(query, *kind, adapter, port, number));
}

}  // namespace uhca::netlink
