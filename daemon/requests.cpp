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
  const auto address = TRY(request.read<wire::DeviceAddress>());
  return TRY(daemon.node(address.node))->refresh_file(request.text());
}

Result<> explain_for(Daemon& daemon, Request& request) {
  const auto address = TRY(request.read<wire::DeviceAddress>());
  Hca* hca = TRY(TRY(daemon.node(address.node))->hca(address.unit));
  hca->explain(request.text(), request.connection().peer().pid);
  return {};
}

class ExplanationWatcher final : public Session {
 public:
  ExplanationWatcher(Explanations& explanations, Connection& connection)
      : token_(explanations.observers().add([&connection](const Explanation& explanation) {
          if (connection.backlog() > Explanations::kKept) return;
          connection.send({{wire::Op::kExplain}, wire::text_bytes(explanation.line())});
        })) {}

  // The reply to a second kWatchExplanations follows all that had been recorded by then.
  Result<> handle(Request& request) override {
    return request.op() == wire::Op::kWatchExplanations ? Result<>() : Session::handle(request);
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
    return request.op() == wire::Op::kCapture ? stop() : Session::handle(request);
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
  wire::Op op;
  Result<> (*handler)(Daemon&, Request&);
  bool opens_device = false;  // and so begins with a DeviceAddress
};

constexpr std::array kRoutes{
    Route{wire::Op::kPrepareNode, prepare_node},
    Route{wire::Op::kAwaitActive, await_active},
    Route{wire::Op::kShutdown, shut_down},
    Route{wire::Op::kWatchExplanations, watch_explanations},
    Route{wire::Op::kCapture, capture},
    Route{wire::Op::kRefreshFile, refresh_file},
    Route{wire::Op::kOpenEventChannel, open_event_channel},
    Route{wire::Op::kOpenVerbs, open_verbs, true},
    Route{wire::Op::kLendCard, lend_card},
    Route{wire::Op::kOpenRdmaCm, open_rdma_cm, true},
    Route{wire::Op::kOpenUmad, open_umad, true},
    Route{wire::Op::kOpenIssm, open_issm, true},
    Route{wire::Op::kChangeLinks, change_links},
    Route{wire::Op::kStatus, open_status},
    Route{wire::Op::kExplainFor, explain_for},
};

}  // namespace

Result<> dispatch(Daemon& daemon, Request& request) {
  const auto* route = std::ranges::find(kRoutes, request.op(), &Route::op);
  if (route == kRoutes.end()) return fail(EINVAL, "unknown request {:#x}", raw(request.op()));
  if (wire::DeviceAddress address; route->opens_device && request.peek(address)) {
    request.connection().set_node(address.node);
  }
  return route->handler(daemon, request);
}

}  // namespace uhca::daemon
