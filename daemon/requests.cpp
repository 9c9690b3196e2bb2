#include "daemon/requests.h"

#include "base/text.h"
#include "daemon/fabric/sessions.h"
#include "daemon/netlink/netlink_session.h"
#include "daemon/rdma_cm/channel_session.h"
#include "daemon/status/status_session.h"
#include "daemon/umad/umad.h"
#include "daemon/uverbs/misuse_watcher.h"
#include "daemon/uverbs/verbs_session.h"

namespace uhca::daemon {
namespace {

Result<> shut_down(EventLoop& loop, const Connection& connection) {
  const uid_t user = connection.peer().uid;
  if (user != geteuid() && user != 0) return fail(EPERM, "only its owner can stop the fabric");
  // Nothing closes this copy, so the client sees the end of file only once this process has gone.
  if (dup(connection.fd()) < 0) return fail_errno("cannot stop the daemon");
  loop.stop();
  return {};
}

// Sends each new explanation to a client, which is `uhca run --explain`.
class ExplanationWatcher final : public Session {
 public:
  ExplanationWatcher(Explanations& explanations, Connection& connection)
      : token_(explanations.observers().add([&connection](const Explanation& explanation) {
          if (connection.backlog() > Explanations::kKept) return;
          connection.send({{ipc::Op::kExplain}, ipc::text_bytes(explanation.line())});
        })) {}

  // The client repeats its request, and knows by the reply that it has all explanations so far.
  Result<> handle(Request& request) override {
    return request.op() == ipc::Op::kWatchExplanations ? Result<>() : Session::handle(request);
  }

 private:
  ObserverToken token_;
};

Result<> prepare_node(Fabric& fabric, Request& request) {
  Node& node = *TRY(fabric.node(TRY(fabric.find_node(request.text()))));
  TRY(fabric.make_namespaces(node));
  // The program need not wait for this, and a brief one on a private fabric never pays for it.
  node.offer_current_files(fabric.loop(), fabric.options().is_private ? 50ms : 0ms);
  const std::optional<ipc::StrictSettings>& strict = fabric.options().strict;
  return request.answer(ipc::PreparedNode{node.index(), strict.has_value(),
                                          strict.value_or(ipc::StrictSettings{}),
                                          fabric.options().namespaces, fabric.is_ethernet()});
}

Result<> open_namespaces(Fabric& fabric, Request& request) {
  if (!fabric.options().namespaces) return fail(EINVAL, "the fabric was started without --netns");
  if (request.rest().empty()) return {};
  Node& node = *TRY(fabric.node(TRY(request.read<u32>())));
  TRY(fabric.start_ip(node));
  for (const Fd& file : fabric.networks().find(node.index())->namespaces.files) {
    Fd copy(fcntl(file.get(), F_DUPFD_CLOEXEC, 0));
    if (!copy) return out_of_descriptors();
    request.attach(std::move(copy));
  }
  return {};
}

Result<> watch_misuses(Fabric& fabric, Request& request) {
  if (!fabric.backend())
    return fail(EOPNOTSUPP, "--strict needs a software card, and this daemon drives real ones");
  const u64 run = TRY(request.read<u64>());
  Connection& connection = request.connection();
  connection.adopt(
      std::make_unique<MisuseWatcher>(fabric.loop(), fabric.server(), connection, run));
  return {};
}

Result<> find_parts(const software::Backend& backend, Request& request) {
  for (std::string_view names = request.text(); !names.empty();) {
    TRY(request.answer(TRY(backend.find_part(take_until(names, {"\0", 1})))));
  }
  return {};
}

// A page has a u32 length and a table for each node in turn. It is empty past the last node.
Result<> read_tables(const software::Backend& backend, Request& request) {
  constexpr size_t kPageBytes = size_t{1} << 20;
  size_t bytes = 0;
  for (u32 node = TRY(request.read<u32>()); node < backend.node_count() && bytes < kPageBytes;
       ++node) {
    const ConstBytes table = backend.forwarding_table(node);
    request.append(bytes_of(static_cast<u32>(table.size())));
    request.append(table);
    bytes += sizeof(u32) + table.size();
  }
  return {};
}

// Serves a request that begins with the address of one of a node's devices or device files.
Result<> dispatch_to_node(Fabric& fabric, Request& request) {
  using enum ipc::Op;
  const auto [index, unit] = TRY(request.read<ipc::DeviceAddress>());
  Node& node = *TRY(fabric.node(index));
  Connection& connection = request.connection();
  if (request.op() == kRefreshFile) return node.refresh_file(request.text());
  if (request.op() == kKeepFilesCurrent)
    return node.keep_files_current(fabric.loop(), LiveTree::Need::kAskedFor);
  if (request.op() == kExplainFor) {
    TRY(node.hca(unit))->explain(request.text(), connection.peer().pid);
    return {};
  }
  connection.set_node(index);
  if (request.op() == kOpenVerbs)
    return open_verbs(fabric.server(), node.name(), *TRY(node.hca(unit)), node.subnet_ports(),
                      request);
  if (request.op() == kOpenUmad) return open_umad(TRY(node.port(unit)), request);
  if (request.op() == kOpenIssm) return open_issm(fabric.server(), TRY(node.port(unit)), request);
  if (request.op() == kOpenNetlink) return open_netlink(fabric, node, request);
  return open_rdma_cm(fabric.server(), node.cm(), request);
}

}  // namespace

Result<> dispatch(Fabric& fabric, Request& request) {
  using enum ipc::Op;
  Connection& connection = request.connection();
  switch (request.op()) {
    case kPrepareNode:
      return prepare_node(fabric, request);
    case kOpenNamespaces:
      return open_namespaces(fabric, request);
    case kAwaitActive:
      return request.answer(TRY(fabric.await_subnet()));
    case kShutdown:
      return shut_down(fabric.loop(), connection);
    case kWatchExplanations:
      connection.adopt(std::make_unique<ExplanationWatcher>(fabric.explanations(), connection));
      return {};
    case kWatchMisuses:
      return watch_misuses(fabric, request);
    case kCapture:
      return capture(fabric, request);
    case kLendCard:
      return lend_card(fabric, request);
    case kLendPort:
      return lend_port(fabric, request);
    case kChangeLinks: {
      const auto change = TRY(request.read<ipc::LinkRequest>());
      return TRY(fabric.backend())->change_links(change, request.text());
    }
    case kChangeNodes: {
      const auto change = TRY(request.read<ipc::NodeRequest>());
      request.append(
          ipc::text_bytes(TRY(TRY(fabric.backend())->change_nodes(change, request.text()))));
      return {};
    }
    case kStatus:
      return open_status(fabric, request);
    case kFindParts:
      return find_parts(*TRY(fabric.backend()), request);
    case kReadTables:
      return read_tables(*TRY(fabric.backend()), request);
    case kOpenEventChannel:
      return open_event_channel(request);
    case kOpenVerbs:
    case kOpenUmad:
    case kOpenIssm:
    case kOpenRdmaCm:
    case kOpenNetlink:
    case kRefreshFile:
    case kKeepFilesCurrent:
    case kExplainFor:
      return dispatch_to_node(fabric, request);
    default:
      return fail(EINVAL, "unknown request {:#x}", raw(request.op()));
  }
}

}  // namespace uhca::daemon
