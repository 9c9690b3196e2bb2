// A Fabric is all that one daemon owns: its nodes, its clients' socket and the OpenSMs that it
// starts. The nodes are the hosts of a software fabric, or this machine with real cards.
#pragma once

#include "daemon/fabric/node.h"
#include "daemon/fabric/opensm.h"
#include "daemon/fabric/options.h"
#include "daemon/server/server.h"

namespace uhca::daemon {

class Fabric final : private netdev::Surroundings {
 public:
  using Dispatch = Result<> (*)(Fabric&, Request&);

  // `directory` is the path of a RuntimeDirectory, and `dispatch` serves the connections that have
  // no session yet. The loop must outlive the fabric.
  static Result<std::unique_ptr<Fabric>> start(EventLoop& loop, Options options,
                                               std::string directory, Dispatch dispatch);
  ~Fabric();

  EventLoop& loop() { return loop_; }
  const Options& options() const { return options_; }
  Server& server() { return *server_; }
  Explanations& explanations() { return explanations_; }
  const AddressBook& addresses() const { return *addresses_; }

  // Of real cards, this says whether all are Ethernet.
  bool is_ethernet() const;
  // Fails with EOPNOTSUPP if the daemon drives real cards.
  Result<software::Backend*> backend();
  // Returns a function that records the causes of a software host's failures.
  software::Explain explainer(u32 index);

  // Returns the index of a host. An empty name means the first host.
  Result<u32> find_node(std::string_view name) const;
  // Brings the node's card and driver up at first use.
  Result<Node*> node(u32 index);
  const std::map<u32, std::unique_ptr<Node>>& nodes_up() const { return nodes_; }

  // Under --netns, makes the node's namespaces if it has none yet.
  Result<> make_namespaces(Node& node);
  // A software host has no IP until a program enters its namespaces, or until someone may ask
  // for its address. This starts it.
  Result<> start_ip(Node& node);
  const Networks& networks() const { return *networks_; }

  // Keeps our driver off a host for as long as the token lives, so that a guest can have its card.
  // Our own OpenSM moves to another host. Any other program that has the device open gives EBUSY,
  // and so does a host that serves disks.
  Result<ObserverToken> lend(u32 index);

  // The first call starts OpenSM in each subnet, if the user chose it. The standbys start once the
  // ports are active, so that none of them has to hand a subnet over.
  Result<ipc::Progress> await_subnet();
  const std::vector<std::unique_ptr<OpenSm>>& opensms() const { return opensms_; }

 private:
  Fabric(EventLoop& loop, Options options, std::string directory)
      : loop_(loop), options_(std::move(options)), directory_(std::move(directory)) {}
  Result<> start_backend();
  Result<> open_cards();
  Result<Node*> add_node(u32 index, std::string name, Node::Cards cards);
  Result<const software::Host*> local_host(u32 index) const;
  bool is_lent(u32 index) const { return lent_.contains(index) && !lent_.at(index).expired(); }
  void wake_owner_of(const SocketAddress& address) override;
  bool has_strangers() const override { return has_strangers_; }
  bool needs_asking() const override;
  void wake(u32 index);
  void follow_loan(u32 index);
  void keep_one_listening();
  Result<> place_opensms();
  Result<> start_opensms(bool with_standbys);
  Result<> take_down(u32 index);

  EventLoop& loop_;
  Options options_;
  std::string directory_;
  Explanations explanations_;
  bool stopping_ = false;
  bool has_strangers_ = false;
  // Each of these members uses those before it, and so is destroyed before them.
  std::unique_ptr<software::Backend> backend_;
  std::optional<AddressBook> addresses_;
  std::optional<Networks> networks_;
  std::unique_ptr<StaticAdministrator> static_administrator_;
  StrictRequests strict_requests_;
  std::map<u32, std::weak_ptr<void>> lent_;
  std::map<u32, EventLoop::Handle> loan_ends_;
  std::map<u32, std::unique_ptr<Node>> nodes_;
  std::unique_ptr<Server> server_;
  std::vector<software::ManagerPlace> opensm_places_;
  std::vector<std::unique_ptr<OpenSm>>
      opensms_;  // Each place has one, which is null until it starts.
};

}  // namespace uhca::daemon
