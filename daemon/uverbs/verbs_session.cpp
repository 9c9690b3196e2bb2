#include "daemon/uverbs/verbs_session.h"

#include <fcntl.h>

#include "daemon/uverbs/misuse_watcher.h"
#include "ipc/verbs_messages.h"

namespace uhca::daemon {
namespace {

constexpr size_t kMaxCommandOutput = size_t{64} << 10;
constexpr size_t kMaxNoteLength = 256;
constexpr Duration kPathPatience = 2s;  // Channel::discard_reply() must wait for longer.

std::optional<ibv_event_type> async_event_of(hw::EventType event) {
  using enum hw::EventType;
  static constexpr std::pair<hw::EventType, ibv_event_type> kEvents[] = {
      {kPathMigrated, IBV_EVENT_PATH_MIG},       {kCommunicationEstablished, IBV_EVENT_COMM_EST},
      {kSendQueueDrained, IBV_EVENT_SQ_DRAINED}, {kCqError, IBV_EVENT_CQ_ERR},
      {kQpCatastrophic, IBV_EVENT_QP_FATAL},     {kPathMigrationFailed, IBV_EVENT_PATH_MIG_ERR},
      {kInvalidRequest, IBV_EVENT_QP_REQ_ERR},   {kAccessViolation, IBV_EVENT_QP_ACCESS_ERR},
      {kSrqCatastrophic, IBV_EVENT_SRQ_ERR},     {kLastWqeReached, IBV_EVENT_QP_LAST_WQE_REACHED},
      {kSrqLimit, IBV_EVENT_SRQ_LIMIT_REACHED},
  };
  for (const auto& [ours, theirs] : kEvents) {
    if (ours == event) return theirs;
  }
  return std::nullopt;
}

template <class T>
Result<> answer_with_table(Request& request, const std::vector<T>& table) {
  for (const T& entry : table) request.append(bytes_of(entry));
  return {};
}

}  // namespace

Result<> open_verbs(Server& server, const std::string& node, device::Hca& hca,
                    VerbsSession::Ports ports, Request& request) {
  TRY(hca.device().health());
  auto async_events = TRY(EventChannel::find(server, request.take_descriptor(0)));
  Fd failure_page(fcntl(hca.failure_page(), F_DUPFD_CLOEXEC, 0));
  if (!failure_page) return fail_errno("the daemon cannot take another client");

  const pid_t client = request.connection().peer().pid;
  hw::BusGrant grant = TRY(hca.device().bus().admit(client, request.take_descriptor(1)));
  request.append(bytes_of(ipc::VerbsGrant{hca.device().info(), grant.kind, grant.id}));
  request.append(grant.parameters);
  for (Fd& descriptor : grant.descriptors) request.attach(std::move(descriptor));
  request.attach(std::move(failure_page));
  request.connection().adopt(std::make_unique<VerbsSession>(node, hca, ports, client, grant.id,
                                                            std::move(async_events), server));
  return {};
}

VerbsSession::VerbsSession(std::string node, device::Hca& hca, Ports ports, pid_t client, u64 grant,
                           std::shared_ptr<EventChannel> async_events, Server& server)
    : server_(server),
      node_(std::move(node)),
      hca_(hca),
      ports_(ports),
      client_(client),
      async_events_(std::move(async_events)),
      ledger_(hca.registry(), [&bus = hca.device().bus(), grant] { bus.evict(grant); }),
      device_events_(hca.events().add(
          [this](u8 port, ibv_event_type event) { async_events_->post_async(port, event); })) {}

Result<> VerbsSession::handle(Request& request) {
  switch (request.op()) {
    case ipc::Op::kExecute:
    case ipc::Op::kExecuteAsIs:
      return execute(request);
    case ipc::Op::kQueryPort:
      return request.answer(TRY(device::query_port(hca_.device(), TRY(request.read<u8>()))));
    case ipc::Op::kQueryGids:
      return answer_with_table(request,
                               TRY(device::query_gids(hca_.device(), TRY(request.read<u8>()))));
    case ipc::Op::kQueryPkeys:
      return answer_with_table(request,
                               TRY(device::query_pkeys(hca_.device(), TRY(request.read<u8>()))));
    case ipc::Op::kSubscribe:
      return subscribe(request);
    case ipc::Op::kUnsubscribe:
      return unsubscribe(request);
    case ipc::Op::kOpenXrcd: {
      const int flags = TRY(request.read<int>());
      return request.answer(TRY(ledger_.open_xrcd(request.take_descriptor(0), flags)));
    }
    case ipc::Op::kOpenXrcTarget: {
      const auto target = TRY(request.read<ipc::XrcTarget>());
      return ledger_.open_xrc_target(target.xrcd, target.qp);
    }
    case ipc::Op::kAddFlowRule:
      return request.answer(TRY(ledger_.add_flow_rule(TRY(request.read<verbs::FlowRule>()))));
    case ipc::Op::kRemoveFlowRule:
      return ledger_.remove_flow_rule(TRY(request.read<u32>()));
    case ipc::Op::kAnnotate:
      return annotate(request);
    case ipc::Op::kExplain:
      hca_.explain(request.text(), client_);
      return {};
    case ipc::Op::kMisuse:
      return pass_on_misuse(request);
    case ipc::Op::kRouteAddress:
      return route_address(request);
    case ipc::Op::kFindPeer:
      return request.answer(TRY(hca_.find_peer(TRY(request.read<ibv_ah_attr>()))));
    default:
      return Session::handle(request);
  }
}

Result<> VerbsSession::execute(Request& request) {
  const u32 size = TRY(request.read<u32>());
  if (size > kMaxCommandOutput) return fail(EINVAL, "no command has {} bytes of output", size);
  std::vector<u8> out(size);
  const Result<> done = ledger_.execute(request.rest(), out);
  const bool refused_by_firmware =
      size >= hw::MboxOut::kBytes && hw::MboxOut::Status::get(out) != 0;
  if (request.op() != ipc::Op::kExecuteAsIs || !refused_by_firmware) TRY(done);
  request.append(out);
  return {};
}

Result<> VerbsSession::subscribe(Request& request) {
  const auto [id, cookie, raw_events] = TRY(request.read<ipc::Subscription>());
  device::Object* object = TRY(ledger_.held(id));
  auto subscription = std::make_shared<Subscription>();
  subscription->cookie = cookie;
  if (Fd channel = request.take_descriptor(0))
    subscription->channel = TRY(EventChannel::find(server_, std::move(channel)));
  if (raw_events != 0 && !subscription->channel) return fail(EINVAL, "the events have no channel");
  const auto post_cookie = [self = subscription.get()] {
    self->posted.completion += self->channel->post_completion(self->cookie) ? 1 : 0;
  };
  const auto is_wanted = [events = raw_events](hw::EventType event) {
    return raw(event) < 64 && (events >> raw(event) & 1) != 0;
  };
  if (subscription->channel && (raw_events == 0 || is_wanted(hw::EventType::kCompletion)))
    subscription->on_completion = post_cookie;
  if (raw_events != 0) {
    subscription->on_event = [=](hw::EventType event) {
      if (is_wanted(event)) post_cookie();
    };
  } else {
    subscription->on_event = [this, self = subscription.get()](hw::EventType event) {
      const auto type = async_event_of(event);
      if (type && async_events_->post_async(self->cookie, *type)) ++self->posted.async;
    };
  }
  std::erase_if(object->listeners, [](const auto& listener) { return listener.expired(); });
  object->listeners.push_back(subscription);
  subscriptions_.emplace(std::pair(id.kind, id.number), std::move(subscription));
  return {};
}

Result<> VerbsSession::unsubscribe(Request& request) {
  const auto id = TRY(request.read<verbs::ObjectId>());
  const auto [oldest, end] = subscriptions_.equal_range({id.kind, id.number});
  if (oldest == end) return fail(EINVAL, "object {:#x} has no subscription", id.number);
  const Subscription& subscription = *oldest->second;
  verbs::EventCounts read = subscription.posted;
  if (read.async > 0) read.async -= async_events_->withdraw(subscription.cookie);
  if (read.completion > 0) read.completion -= subscription.channel->withdraw(subscription.cookie);
  subscriptions_.erase(oldest);
  return request.answer(read);
}

// An address that is wrong in itself goes back unchanged, for the verbs to refuse.
Result<> VerbsSession::route_address(Request& request) {
  auto address = TRY(request.read<ibv_ah_attr>());
  const auto found = std::ranges::find_if(ports_, [&](const auto& port) {
    return &port->hca() == &hca_ && port->number() == address.port_num;
  });
  if (found == ports_.end()) return request.answer(address);
  SubnetPort& port = **found;
  const mad::PortView& view = port.view();
  const mad::Gid destination = std::to_array(address.grh.dgid.raw);
  if (address.grh.sgid_index >= view.gids.size() ||
      !ib::is_beyond(view.subnet_prefix(), destination))
    return request.answer(address);

  const auto reply = std::make_shared<Reply>(request.defer());
  const auto answered = [reply, address](const Result<mad::sa::Path>& path) {
    if (!path) {
      reply->send(Error{EHOSTUNREACH, "--routed: " + path.error().message});
      return;
    }
    ibv_ah_attr routed = address;
    routed.dlid = raw(path->dlid);
    routed.grh.hop_limit = path->hop_limit;
    reply->send(bytes_of(routed));
  };
  // An address does not say which partition its QP is in, so the question names none.
  const mad::sa::Path wanted{.dgid = destination,
                             .sgid = view.gids[address.grh.sgid_index],
                             .traffic_class = address.grh.traffic_class};
  auto asked = port.administrator().find_path(wanted, kPathPatience, answered);
  if (!asked) answered(Failure(asked.error()));
  path_question_ = std::move(asked).value_or(nullptr);
  return {};
}

Result<> VerbsSession::annotate(Request& request) {
  device::Object* object = TRY(ledger_.held(TRY(request.read<verbs::ObjectId>())));
  object->note = request.text().substr(0, kMaxNoteLength);
  return {};
}

Result<> VerbsSession::pass_on_misuse(Request& request) {
  auto report = TRY(request.read<ipc::MisuseReport>());
  report.process = {};
  report.process.assign(fmt::format("{}[{}]", node_, client_));
  if (!MisuseWatcher::deliver(server_, report))
    hca_.explain(fmt::format("misuse: {}: {}", report.kind.view(), report.text.view()), client_);
  return {};
}

}  // namespace uhca::daemon
