// The driver's side of one context's inspector (hw/inspector.h). It sends the findings to the
// `uhca run` that the program is inside, or else prints them.
#pragma once

#include <mutex>

#include "ipc/client/client.h"
#include "provider/inspection/call_sites.h"
#include "verbs/context.h"

namespace uhca::provider {

class StrictContext final : hw::InspectedDriver {
 public:
  static Result<std::unique_ptr<StrictContext>> open(ipc::Client& client, verbs::Context& context,
                                                     const ipc::StrictSettings& settings);

  hw::Inspector& inspector() const { return *inspector_; }
  hw::CallSite call_site() const override { return sites_.here(); }

  // A thread holds this from a post or a poll until it has told the inspector. A signal handler may
  // post too.
  [[nodiscard]] auto take_turn() { return std::unique_lock(turn_); }
  hw::CallSite site_of_post() { return sites_.here_again(); }  // It needs the turn.

 private:
  StrictContext(ipc::Client& client, verbs::Context& context, const ipc::StrictSettings& settings)
      : client_(client), keys_(context.keys()), settings_(settings) {}

  std::optional<u64> locate(u32 lkey, u64 address, u32 length) const override;
  void report(const hw::Finding& finding) override;

  ipc::Client& client_;
  const verbs::KeyDirectory& keys_;
  ipc::StrictSettings settings_;
  ipc::RunIds runs_ = ipc::enclosing_runs();
  CallSites sites_;
  std::recursive_mutex turn_;
  std::unique_ptr<hw::Inspector> inspector_;  // It is last, because it reports as it ends.
};

}  // namespace uhca::provider
