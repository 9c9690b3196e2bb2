#include "daemon/rdma_cm/cm_port.h"

#include "ib/subnet.h"

namespace uhca::daemon {

Result<> CmPort::start(EventLoop& loop, mad::cm::Manager::Listeners listeners) {
  manager_ = TRY(mad::cm::Manager::create(loop, hca().management().port(number()), view(),
                                          std::move(listeners)));
  announce_manager(true);
  return {};
}

CmPort::~CmPort() {
  if (manager_ != nullptr && hca().device().health()) announce_manager(false);
}

// Connections work without IsCMSupported, so a function that may not change it still gets a CM.
void CmPort::announce_manager(bool running) {
  if (view().is_ethernet()) return;
  const auto done =
      hca().management().set_capabilities(number(), ib::kHasConnectionManager, running);
  if (!done) hca().explain("cannot change the port's IsCMSupported: " + done.error().message);
}

}  // namespace uhca::daemon
