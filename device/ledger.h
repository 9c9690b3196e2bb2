// One client's way to the command queue. It notes what the commands create, refuses those that
// name another client's object or belong to the device's owner, and releases whatever is left.
#pragma once

#include "device/registry.h"
#include "verbs/host.h"

namespace uhca::device {

class Ledger final : public hw::CommandChannel {
 public:
  // `released` is called once the ledger and all its objects are gone.
  Ledger(Registry& registry, std::function<void()> released)
      : registry_(registry), released_(std::move(released)) {}
  Ledger(const Ledger&) = delete;
  ~Ledger() override { registry_.abandon(std::move(holdings_), std::move(released_)); }

  Result<> execute(ConstBytes in, Bytes out) override;

  // `file` is empty for a private domain; `open_flags` may have O_CREAT and O_EXCL.
  Result<u32> open_xrcd(Fd file, int open_flags);
  Result<> open_xrc_target(u32 xrcd, QpNumber qp);

  Result<u32> add_flow_rule(const verbs::FlowRule& rule);
  Result<> remove_flow_rule(u32 number);

  Result<Object*> held(ObjectKey key);
  Result<Object*> held(verbs::ObjectId id);
  const Holdings& holdings() const { return holdings_; }

 private:
  void hold_again(ObjectKey key);
  void pair_halves(ConstBytes in, ObjectKey key);

  Registry& registry_;
  std::function<void()> released_;
  Holdings holdings_;
  std::map<u64, u32> unpaired_rqs_;  // by the address of their doorbell records
};

}  // namespace uhca::device
