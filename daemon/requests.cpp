// The requests that a fresh connection may make. Some are answered at once; others give the
// connection a Session, which serves it from then on.
#include <algorithm>

#include "daemon/daemon.h"
#include "daemon/fabric/guest_session.h"
#include "daemon/rdma_cm/channel_session.h"
#include "daemon/status/status_session.h"
#include "daemon/umad/requests.h"
#include "daemon/uverbs/verbs_session.h"

namespace uhca::daemon {
namespace {

Result<> prepare_node(Daemon& daemon, Request& request) {
  const Node* node = TRY(daemon.node(TRY(daemon.find_node(request.text()))));
  request.append(bytes_of(node->index()));
  return {};
}

Result<> await_active(Daemon& daemon, Request& request) {
  request.append(bytes_of(TRY(daemon.await_subnet())));
  return {};
}

Result<> shut_down(Daemon& daemon, Request& request) {
  const uid_t user = request.connection().peer().uid;
  if (user != geteuid() && user != 0) return fail(EPERM, "only its owner can stop the fabric");
  // Never closed, so that the client's end of file means that this process has gone.
  if (dup(request.connection().fd()) < 0) return fail_errno("cannot stop the daemon");
  daemon.loop().stop();
  return {};
}

Result<> refresh_file(Daemon& daemon, Request& request) {
  const auto address = TRY(request.read<ipc::DeviceAddress>());
  return TRY(daemon.node(address.node))->refresh_file(request.text());
}

Result<> explain_for(Daemon& daemon, Request& request) {
  const auto address = TRY(request.read<ipc::DeviceAddress>());
  device::Hca* hca = TRY(TRY(daemon.node(address.node))->hca(address.unit));
  hca->explain(request.text(), request.connection().peer().pid);
  return {};
}

class ExplanationWatcher final : public Session {
 public:
  ExplanationWatcher(Explanations& explanations, Connection& connection)
      : token_(explanations.observers().add([&connection](const Explanation& explanation) {
          if (connection.backlog() > Explanations::kKept) return;
          connection.send({{ipc::Op::kExplain}, ipc::text_bytes(explanation.line())});
        })) {}

  // The reply to a second kWatchExplanations follows all that had been recorded by then.
  Result<> handle(Request& request) override {
    return request.op() == ipc::Op::kWatchExplanations ? Result<>() : Session::handle(request);
  }

 private:
  ObserverToken token_;
};

Result<> watch_explanations(Daemon& daemon, Request& request) {
  request.connection().adopt(
      std::make_unique<ExplanationWatcher>(daemon.explanations(), request.connection()));
  return {};
}

class CaptureSession final : public Session {
 public:
  explicit CaptureSession(model::Fabric& fabric) : fabric_(&fabric) {}
  ~CaptureSession() override { (void)stop(); }

  // A second kCapture ends the capture, and reports a write that failed.
  Result<> handle(Request& request) override {
    return request.op() == ipc::Op::kCapture ? stop() : Session::handle(request);
  }

 private:
  Result<> stop() {
    return fabric_ != nullptr ? std::exchange(fabric_, nullptr)->stop_capture() : Result<>();
  }

  model::Fabric* fabric_;
};

// The client opens the file, so the daemon writes nothing that the client could not.
Result<> capture(Daemon& daemon, Request& request) {
  const bool lasting = TRY(request.read<u8>()) != 0;
  const Fd file = request.take_descriptor(0);
  if (!file) return fail(EBADF, "a capture needs a file");
  model::Fabric* fabric = TRY(daemon.fabric());
  TRY(fabric->start_capture(fmt::format("/proc/self/fd/{}", file.get())));
  if (!lasting) request.connection().adopt(std::make_unique<CaptureSession>(*fabric));
  return {};
}

struct Route {
  ipc::Op op;
  Result<> (*handler)(Daemon&, Request&);
  bool opens_device = false;  // and so begins with a DeviceAddress
};

constexpr std::array kRoutes{
    Route{ipc::Op::kPrepareNode, prepare_node},
    Route{ipc::Op::kAwaitActive, await_active},
    Route{ipc::Op::kShutdown, shut_down},
    Route{ipc::Op::kWatchExplanations, watch_explanations},
    Route{ipc::Op::kCapture, capture},
    Route{ipc::Op::kRefreshFile, refresh_file},
    Route{ipc::Op::kOpenEventChannel, open_event_channel},
    Route{ipc::Op::kOpenVerbs, open_verbs, true},
    Route{ipc::Op::kLendCard, lend_card},
    Route{ipc::Op::kOpenRdmaCm, open_rdma_cm, true},
    Route{ipc::Op::kOpenUmad, open_umad, true},
    Route{ipc::Op::kOpenIssm, open_issm, true},
    Route{ipc::Op::kChangeLinks, change_links},
    Route{ipc::Op::kStatus, open_status},
    Route{ipc::Op::kExplainFor, explain_for},
};

}  // namespace

Result<> dispatch(Daemon& daemon, Request& request) {
  const auto* route = std::ranges::find(kRoutes, request.op(), &Route::op);
  if (route == kRoutes.end()) return fail(EINVAL, "unknown request {:#x}", raw(request.op()));
  if (ipc::DeviceAddress address; route->opens_device && request.peek(address)) {
    request.connection().set_node(address.node);
  }
  return route->handler(daemon, request);
}

}  // namespace uhca::daemon
