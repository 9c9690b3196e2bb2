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
  using GroupCallback = std::function<void(Result<Member>)>;

  virtual ~Administrator() = default;

  // `wanted` has the GIDs, the P_Key, the service, and either the QoS class or the traffic class.
  // With a P_Key of zero, a path in any partition will do.
  virtual Result<ObserverToken> find_path(const Path& wanted, Duration timeout,
                                          PathCallback done) = 0;

  // Describes a group without joining it. `done` gets ENOENT if there is no such group.
  virtual Result<ObserverToken> find_group(const Gid& mgid, GroupCallback done) = 0;

  // Creates the group if need be. `done` is called again, with ENETRESET, if the membership is
  // lost.
  virtual Result<ObserverToken> join(const Member& wanted, GroupCallback done) = 0;
};

class Client final : public Administrator {
 public:
  static Result<std::unique_ptr<Client>> create(Port& port, const PortView& view);

  Result<ObserverToken> find_path(const Path& wanted, Duration timeout, PathCallback done) override;
  Result<ObserverToken> find_group(const Gid& mgid, GroupCallback done) override;
  Result<ObserverToken> join(const Member& wanted, GroupCallback done) override;

  // The subnet manager has changed, or has asked its clients to register again.
  void memberships_lost() { upheavals_.notify(Upheaval::kReregistration); }
  // A group is lost if its P_Key has left the index at which its members' QPs have it.
  void pkeys_changed() { upheavals_.notify(Upheaval::kNewPkeys); }

 private:
  struct Question;
  struct Membership;
  enum class Upheaval : u8 { kReregistration, kNewPkeys };
  using GroupAndState = std::pair<Gid, u8>;

  Client(std::unique_ptr<Agent> agent, const PortView& view)
      : agent_(std::move(agent)), view_(view) {}
  template <class Record>
  Result<SendId> ask(u8 method, u16 attribute, u64 components, const Record& record,
                     Patience patience, Completion done);
  void watch(Membership& membership, u16 pkey, GroupCallback done);
  void count_in(Membership& membership, const Member& member);
  void leave(const Member& member);

  std::unique_ptr<Agent> agent_;
  const PortView& view_;
  // The SA knows a port's membership, not its programs'.
  std::map<GroupAndState, u32> member_counts_;
  std::map<GroupAndState, ObserverToken> leaves_;  // The SA has not yet answered these.
  Observers<Upheaval> upheavals_;
};

}  // namespace uhca::mad::sa
