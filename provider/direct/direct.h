// The direct verbs, mlx5dv_*, by which a program builds WQEs and firmware commands itself.
#pragma once

#include "ipc/direct_verbs.h"
#include "provider/ops/handles.h"

namespace uhca::provider {

// Each of these fills in its file's part of the table.
void add_queue_calls(ipc::DirectVerbs& verbs);
void add_command_calls(ipc::DirectVerbs& verbs);
void add_memory_calls(ipc::DirectVerbs& verbs);
void add_event_calls(ipc::DirectVerbs& verbs);

// Runs a direct verb as run_verb() does. The inspector learns of a WQE by the call that posts it,
// so a strict process has no direct verbs.
template <class Body>
auto run_direct(ibv_context* context, std::string_view verb, Body body) noexcept {
  return run_verb(context, verb, [&](Session& session) -> std::invoke_result_t<Body, Session&> {
    if (session.strict() != nullptr) return fail(EOPNOTSUPP, "--strict has no direct verbs");
    session.has_used_direct_verbs = true;
    return body(session);
  });
}

// The handle of something that DEVX has made. The program holds a pointer to `Public`, which does
// not say whose it is, so the process has a list of ours.
class DevxHandle : public Handle {
 public:
  DevxHandle(Rank rank, ibv_context* context, const void* public_part);
  ~DevxHandle() override;

  static bool is_listed(const void* public_part);
  ibv_context* context() const { return context_; }

 private:
  ibv_context* context_;
  const void* public_part_;
};

}  // namespace uhca::provider
