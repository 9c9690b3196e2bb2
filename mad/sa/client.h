// Asking the subnet administrator for paths and for multicast membership.
#pragma once

#include <map>

#include "base/observers.h"
#include "mad/port/agent.h"
#include "mad/sa/records.h"

namespace uhca::mad::sa {

// Dropping the token that a call returns withdraws the question, or leaves the group. No token may
// outlive the administrator, and no callback runs from inside a call.
class Administrator {
 public:
  using PathCallback = std::function<void(Result<Path>)>;
  using JoinCallback = std::function<void(Result<Member>)>;

  virtual ~Administrator() = default;

  // `wanted` has the GIDs, the P_Key, the service and, unless it is zero, the traffic class.
  virtual Result<ObserverToken> find_path(const Path& wanted, Duration timeout,
                                          PathCallback done) = 0;

  // Creates the group if need be. `done` is called again, with ENETRESET, if the membership is
  // lost.
  virtual Result<ObserverToken> join(const Member& wanted, JoinCallback done) = 0;
};

class Client final : public Administrator {
 public:
  static Result<std::unique_ptr<Client>> create(Port& port, const PortView& view);

  Result<ObserverToken> find_path(const Path& wanted, Duration timeout, PathCallback done) override;
  Result<ObserverToken> join(const Member& wanted, JoinCallback done) override;

  // The subnet manager has changed, or has asked its clients to register again.
  void memberships_lost() { losses_.notify(); }

 private:
  struct Question;
  struct Membership;

  Client(std::unique_ptr<Agent> agent, const PortView& view)
      : agent_(std::move(agent)), view_(view) {}
  template <class Record>
  Result<SendId> ask(u8 method, u16 attribute, u64 components, const Record& record,
                     Patience patience, Completion done);
  void count_in(Membership& membership, const Member& member);
  void leave(const Member& member);

  std::unique_ptr<Agent> agent_;
  const PortView& view_;
  // The SA knows a port's membership, not its programs'. By group and join state.
  std::map<std::pair<Gid, u8>, u32> member_counts_;
  Observers<> losses_;
};

}  // namespace uhca::mad::sa
