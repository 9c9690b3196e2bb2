// The process that owns a fabric, or this machine's real cards, and serves their clients.
#pragma once

#include <map>
#include <optional>

#include "daemon/explanations.h"
#include "daemon/fabric/opensm.h"
#include "daemon/node/node.h"
#include "daemon/options.h"
#include "daemon/rdma_cm/static_administrator.h"
#include "daemon/server/server.h"
#include "model/network/fabric.h"
#include "model/network/remote/tunnel.h"

namespace uhca::daemon {

class Daemon {
 public:
  // `directory` is a RuntimeDirectory's. The loop outlives the daemon.
  static Result<std::unique_ptr<Daemon>> start(EventLoop& loop, Options options,
                                               std::string directory);
  ~Daemon();

  EventLoop& loop() { return loop_; }
  const Options& options() const {
    return options_;
  }  // all but the topology, which is the fabric's
  Server& server() { return *server_; }
  Explanations& explanations() { return explanations_; }
  const AddressBook& addresses() const { return *addresses_; }

  // EOPNOTSUPP if the daemon drives real cards.
  Result<model::Fabric*> fabric();
  Result<model::Machine*> machine();

  // The index of a host. An empty name means the first.
  Result<u32> find_node(std::string_view name) const;
  // Brings the node's card and driver up at first use.
  Result<Node*> node(u32 index);
  const std::map<u32, std::unique_ptr<Node>>& nodes_up() const { return nodes_; }

  // Keeps our driver off a host for as long as the token lives, so that a guest can have its card.
  // EBUSY if a program has the device open; our own OpenSM moves to another host.
  Result<ObserverToken> lend(u32 index);

  // The first call starts OpenSM, if that was chosen, on the first host that is not lent.
  Result<ipc::Progress> await_subnet();

 private:
  Daemon(EventLoop& loop, Options options, std::string directory)
      : loop_(loop), options_(std::move(options)), directory_(std::move(directory)) {}
  Result<> start_fabric();
  Result<> open_cards();
  Result<Node*> add_node(u32 index, std::string name, std::unique_ptr<model::Card> card,
                         std::vector<std::unique_ptr<hw::OwnerBus>> buses);
  bool is_host(u32 index) const;
  bool is_lent(u32 index) const;
  Result<u32> opensm_host() const;
  Result<> start_opensm();
  Result<> take_down(u32 index);

  EventLoop& loop_;
  Options options_;
  std::string directory_;
  Explanations explanations_;
  // Each of these uses those before it.
  std::unique_ptr<model::Fabric> fabric_;
  std::unique_ptr<model::Machine> machine_;
  std::unique_ptr<model::Tunnel> tunnel_;
  std::optional<AddressBook> addresses_;
  std::unique_ptr<StaticAdministrator> static_administrator_;
  std::map<u32, std::weak_ptr<void>> lent_;
  std::map<u32, std::unique_ptr<Node>> nodes_;
  std::unique_ptr<Server> server_;
  std::unique_ptr<OpenSm> opensm_;
};

// Serves a request on a connection that has no session yet.
Result<> dispatch(Daemon& daemon, Request& request);

}  // namespace uhca::daemon
