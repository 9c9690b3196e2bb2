#include "daemon/rdma_cm/channel_session.h"

#include <infiniband/ib.h>
#include <sys/stat.h>

#include <algorithm>

#include "daemon/rdma_cm/queries.h"

namespace uhca::daemon {
namespace {

// An explanation names the librdmacm call that the program made. The index is the command's number.
constexpr std::array kCallNames{
    "create_id",  "destroy_id",     "bind_addr",       "resolve_addr",     "resolve_route",
    "query",      "connect",        "listen",          "accept",           "reject",
    "disconnect", "init_qp_attr",   "get_cm_event",    "get_option",       "set_option",
    "notify",     "join_multicast", "leave_multicast", "migrate_id",       "query",
    "bind_addr",  "resolve_addr",   "join_multicast",  "resolve_addrinfo", "write_cm_event"};

// We declare this command, because it is newer than the kernel headers of Debian 12.
constexpr u32 kWriteEventCommand = 24;
struct WriteEvent {
  u32 id;
  u32 reserved;
  u32 event;
  u32 status;
  u64 argument;
};

// An older library leaves out the fields at the end.
template <class Command>
Result<Command> command_in(ConstBytes in, size_t least = sizeof(Command)) {
  if (in.size() < least) return fail(EINVAL, "the command is too short");
  return from_bytes<Command>(in);
}

ConstBytes sized(const __kernel_sockaddr_storage& storage, size_t size) {
  return bytes_of(storage).first(std::min(size, sizeof storage));
}

Result<Identifier::Source> source_in(ConstBytes sockaddr) {
  static_assert(offsetof(sockaddr_in6, sin6_flowinfo) == offsetof(sockaddr_ib, sib_flowinfo));
  using TrafficClass = Field<offsetof(sockaddr_in6, sin6_flowinfo) * 8 + 4, 8>;
  Identifier::Source source{.address = TRY(SocketAddress::decode(sockaddr))};
  if (source.address.family != AF_INET) source.traffic_class = TrafficClass::get(sockaddr);
  return source;
}

Result<> resolve(Identifier& identifier, ConstBytes source, ConstBytes destination,
                 u32 timeout_ms) {
  std::optional<Identifier::Source> from;
  if (source.size() >= sizeof(sa_family_t) && (source[0] != 0 || source[1] != 0)) {
    from = TRY(source_in(source));
  }
  return identifier.resolve_address(from, TRY(SocketAddress::decode(destination)),
                                    std::chrono::milliseconds(timeout_ms));
}

ino_t inode_of(const Fd& fd) {
  struct stat status{};
  return fstat(fd.get(), &status) == 0 ? status.st_ino : 0;
}

void explain_refusal(const CmStack& stack, const CmEventQueue& queue, u32 command,
                     const Error& error) {
  stack.default_port().hca().explain(fmt::format("rdma_{}: {}", kCallNames[command], error.message),
                                     queue.client().pid);
}

class ChannelSession final : public Session {
 public:
  ChannelSession(Server& server, CmStack& stack, const Connection& connection, bool strict)
      : server_(server), stack_(stack), queue_(connection.fd(), connection.peer(), strict) {}
  ~ChannelSession() override { stack_.destroy_all(queue_); }

  Result<> handle(Request& request) override {
    if (request.op() == ipc::Op::kExplain) {
      stack_.default_port().hca().explain(request.text(), queue_.client().pid);
      return {};
    }
    if (request.op() != ipc::Op::kRdmaCmCommand) return Session::handle(request);
    const auto header = TRY(request.read<rdma_ucm_cmd_hdr>());
    if (header.cmd >= kCallNames.size()) return fail(EINVAL, "there is no command {}", header.cmd);
    const Fd client_end = request.take_descriptor(0);
    client_inode_ = inode_of(client_end);

    auto outcome = run(header.cmd, request.rest(), request);
    queue_.settle(client_end.get());
    if (!outcome && header.cmd != RDMA_USER_CM_CMD_GET_EVENT) {
      explain_refusal(stack_, queue_, header.cmd, outcome.error());
    }
    return outcome;
  }

 private:
  using Answer = Result<std::vector<u8>>;

  Result<Identifier*> find(u32 number) const { return stack_.find(number, queue_); }

  Result<> run(u32 command, ConstBytes in, Request& request) {
    switch (command) {
      case RDMA_USER_CM_CMD_CREATE_ID:
        return create_id(TRY(command_in<rdma_ucm_create_id>(in)), request);
      case RDMA_USER_CM_CMD_DESTROY_ID: {
        Identifier* identifier = TRY(find(TRY(command_in<rdma_ucm_destroy_id>(in)).id));
        request.append(bytes_of(identifier->events_reported()));
        stack_.destroy(*identifier);
        return {};
      }
      case RDMA_USER_CM_CMD_MIGRATE_ID:
        return migrate(TRY(command_in<rdma_ucm_migrate_id>(in)).id, request);
      case RDMA_USER_CM_CMD_GET_EVENT:
        return get_event(request);
      case kWriteEventCommand:
        return write_event(in);
      case RDMA_USER_CM_CMD_SET_OPTION: {
        const auto c = TRY(command_in<rdma_ucm_set_option>(in));
        return TRY(find(c.id))->set_option(c.level, c.optname, in.subspan(sizeof c));
      }

      case RDMA_USER_CM_CMD_BIND_IP: {
        const auto c = TRY(command_in<rdma_ucm_bind_ip>(in));
        return TRY(find(c.id))->bind(TRY(source_in(bytes_of(c.addr))));
      }
      case RDMA_USER_CM_CMD_BIND: {
        const auto c = TRY(command_in<rdma_ucm_bind>(in));
        return TRY(find(c.id))->bind(TRY(source_in(sized(c.addr, c.addr_size))));
      }
      case RDMA_USER_CM_CMD_RESOLVE_IP: {
        const auto c = TRY(command_in<rdma_ucm_resolve_ip>(in));
        return resolve(*TRY(find(c.id)), bytes_of(c.src_addr), bytes_of(c.dst_addr), c.timeout_ms);
      }
      case RDMA_USER_CM_CMD_RESOLVE_ADDR: {
        const auto c = TRY(command_in<rdma_ucm_resolve_addr>(in));
        return resolve(*TRY(find(c.id)), sized(c.src_addr, c.src_size),
                       sized(c.dst_addr, c.dst_size), c.timeout_ms);
      }
      case RDMA_USER_CM_CMD_RESOLVE_ROUTE: {
        const auto c = TRY(command_in<rdma_ucm_resolve_route>(in));
        return TRY(find(c.id))->resolve_route(std::chrono::milliseconds(c.timeout_ms));
      }
      case RDMA_USER_CM_CMD_QUERY_ROUTE:
        return request.answer(describe_route(*TRY(find(TRY(command_in<rdma_ucm_query>(in)).id))));
      case RDMA_USER_CM_CMD_QUERY: {
        const auto c = TRY(command_in<rdma_ucm_query>(in));
        request.append(TRY(describe(*TRY(find(c.id)), c.option)));
        return {};
      }

      case RDMA_USER_CM_CMD_LISTEN: {
        const auto c = TRY(command_in<rdma_ucm_listen>(in));
        return TRY(find(c.id))->listen(c.backlog);
      }
      case RDMA_USER_CM_CMD_CONNECT: {
        const auto c = TRY(command_in<rdma_ucm_connect>(in, offsetof(rdma_ucm_connect, ece)));
        return TRY(find(c.id))->connect(c.conn_param, c.ece);
      }
      case RDMA_USER_CM_CMD_ACCEPT: {
        const auto c = TRY(command_in<rdma_ucm_accept>(in, offsetof(rdma_ucm_accept, ece)));
        return run_with_qkey(command, c.id, request, [c](Identifier& identifier) -> Answer {
          TRY(identifier.accept(c.uid, c.conn_param, c.ece));
          return {};
        });
      }
      case RDMA_USER_CM_CMD_REJECT: {
        const auto c = TRY(command_in<rdma_ucm_reject>(in));
        return TRY(find(c.id))->reject(c.reason, {c.private_data, c.private_data_len});
      }
      case RDMA_USER_CM_CMD_DISCONNECT:
        return TRY(find(TRY(command_in<rdma_ucm_disconnect>(in)).id))->disconnect();
      case RDMA_USER_CM_CMD_NOTIFY: {
        const auto c = TRY(command_in<rdma_ucm_notify>(in));
        return TRY(find(c.id))->notify(c.event);
      }
      case RDMA_USER_CM_CMD_INIT_QP_ATTR: {
        const auto c = TRY(command_in<rdma_ucm_init_qp_attr>(in));
        return run_with_qkey(command, c.id, request, [c](const Identifier& identifier) -> Answer {
          const ib_uverbs_qp_attr attr = TRY(identifier.qp_attributes(c.qp_state));
          return copy_of(bytes_of(attr));
        });
      }

      case RDMA_USER_CM_CMD_JOIN_IP_MCAST: {
        const auto c = TRY(command_in<rdma_ucm_join_ip_mcast>(in));
        return join(c.id, c.uid, bytes_of(c.addr), RDMA_MC_JOIN_FLAG_FULLMEMBER, request);
      }
      case RDMA_USER_CM_CMD_JOIN_MCAST: {
        const auto c = TRY(command_in<rdma_ucm_join_mcast>(in));
        return join(c.id, c.uid, sized(c.addr, c.addr_size), c.join_flags, request);
      }
      case RDMA_USER_CM_CMD_LEAVE_MCAST:
        return leave(TRY(command_in<rdma_ucm_destroy_id>(in)).id, request);
      default:
        return fail(EOPNOTSUPP, "this is not supported");
    }
  }

  // The program's call waits while the identifier asks for its Q_Key. The identifier may migrate
  // meanwhile, so the callback does not use this session.
  Result<> run_with_qkey(u32 command, u32 id, Request& request,
                         const std::function<Answer(Identifier&)>& step) {
    Identifier& identifier = *TRY(find(id));
    const auto reply = std::make_shared<std::optional<Reply>>();
    const auto finish = [&stack = stack_, &identifier, command, step, reply](const auto& group) {
      const Answer answer = group ? step(identifier) : Failure(group.error());
      if (!answer) explain_refusal(stack, identifier.queue(), command, answer.error());
      answer ? (*reply)->send(*answer) : (*reply)->send(answer.error());
    };
    if (identifier.await_qkey(finish)) {
      *reply = request.defer();
    } else {
      request.append(TRY(step(identifier)));
    }
    return {};
  }

  Result<> create_id(const rdma_ucm_create_id& command, Request& request) {
    const bool datagrams = command.ps == RDMA_PS_UDP || command.ps == RDMA_PS_IPOIB;
    if (!datagrams && command.ps != RDMA_PS_TCP && command.ps != RDMA_PS_IB) {
      return fail(EINVAL, "there is no port space {:#x}", command.ps);
    }
    const u8 implied = datagrams ? IBV_QPT_UD : IBV_QPT_RC;
    const u8 qp_type = command.ps == RDMA_PS_IB ? command.qp_type : implied;
    return request.answer(TRY(stack_.create(queue_, command.uid, command.ps, qp_type))->number());
  }

  // The daemon never waits for an event. The shim does, for the byte that CmEventQueue sends.
  Result<> get_event(Request& request) {
    const auto event = queue_.pop();
    if (!event) return fail(EAGAIN, "there is no event");
    TRY(find(event->owner))->note_reported(*event);
    return request.answer(event->record);
  }

  Result<> write_event(ConstBytes in) {
    const auto command = TRY(command_in<WriteEvent>(in));
    const CmEventType type{command.event};
    if (type != CmEventType::kUser && type != CmEventType::kInternal) {
      return fail(EINVAL, "a program cannot write event {}", command.event);
    }
    rdma_ucm_event_resp details{};
    std::memcpy(&details.param, &command.argument, sizeof command.argument);
    TRY(find(command.id))->post(type, static_cast<int>(command.status), details);
    return {};
  }

  Result<> join(u32 id, u64 uid, ConstBytes address, u16 flags, Request& request) {
    if (flags >= RDMA_MC_JOIN_FLAG_RESERVED) return fail(EINVAL, "there is no join flag {}", flags);
    const bool send_only = flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER;
    const SocketAddress group = TRY(SocketAddress::decode(address));
    return request.answer(TRY(TRY(find(id))->join(group, send_only, uid)));
  }

  Result<> leave(u32 membership, Request& request) {
    for (const auto& [number, identifier] : stack_.identifiers()) {
      if (&identifier->queue() != &queue_ || !identifier->has_membership(membership)) continue;
      return request.answer(identifier->leave(membership));
    }
    return fail(ENOENT, "the channel has no membership {}", membership);
  }

  Result<> migrate(u32 id, Request& request) {
    const Fd old_end = request.take_descriptor(1);
    const ino_t old_inode = inode_of(old_end);
    for (ChannelSession* old : server_.sessions<ChannelSession>()) {
      if (!old_end || old->client_inode_ != old_inode || &old->stack_ != &stack_) continue;
      Identifier* identifier = TRY(old->find(id));
      identifier->migrate_to(queue_);
      old->queue_.settle(old_end.get());
      return request.answer(identifier->events_reported());
    }
    return fail(EINVAL, "the identifier's descriptor is not an rdma_cm channel");
  }

  Server& server_;
  CmStack& stack_;
  CmEventQueue queue_;
  ino_t client_inode_ = 0;  // A migration names this channel by the client's end.
};

}  // namespace

Result<> open_rdma_cm(Server& server, CmStack& stack, Request& request) {
  const bool strict = request.read<u32>().value_or(0) != 0;  // It ends the RdmaCmRequest.
  Connection& connection = request.connection();
  connection.adopt(std::make_unique<ChannelSession>(server, stack, connection, strict));
  return {};
}

}  // namespace uhca::daemon
