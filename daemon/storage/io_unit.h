// An IoUnit makes a node a target channel adapter. Each of its disks is a controller, which
// initiators find by device management and log in to by SRP, on any of the node's ports.
#pragma once

#include <list>

#include "daemon/srp/device_management.h"
#include "daemon/storage/login_session.h"
#include "ipc/status.h"

namespace uhca::daemon::storage {

class IoUnit {
 public:
  // The ports and the files outlive the unit.
  static Result<std::unique_ptr<IoUnit>> start(EventLoop& loop,
                                               std::span<const std::unique_ptr<CmPort>> ports,
                                               std::span<DiskFile> files);
  ~IoUnit();

  std::vector<status::Disk> describe_disks() const;

 private:
  struct Port {
    CmPort& cm;
    std::unique_ptr<verbs::Context> context;
    std::unique_ptr<verbs::Pd> pd;
    std::vector<std::unique_ptr<mad::Agent>> agents;
    std::vector<ObserverToken> services;
  };

  struct Controller {
    DiskFile& file;
    std::unique_ptr<srp::Target> target;
    std::map<const LoginSession*, std::unique_ptr<LoginSession>> sessions;
    // It starts at the first login, and stops before the sessions' memory goes.
    std::unique_ptr<DiskThread> thread;
  };

  explicit IoUnit(EventLoop& loop) : loop_(loop) {}
  Result<> serve_on(CmPort& cm);
  void log_in(Port& port, Controller& controller, mad::cm::Connection::Handle connection);
  Result<> add_session(Port& port, Controller& controller, const srp::Login& login,
                       mad::cm::Connection::Handle& connection);
  static void explain(const Port& port, const Controller& controller, std::string_view cause);

  EventLoop& loop_;
  srp::UnitDescription description_;
  std::list<Port> ports_;
  std::list<Controller> controllers_;
};

}  // namespace uhca::daemon::storage
