// Changes the rights and domain of a live key. No command does that: it takes a UMR WQE, on a QP of
// the privileged service that exists for the purpose.
#pragma once

#include "verbs/queues/qp.h"

namespace uhca::verbs {

class KeyEditor {
 public:
  static Result<std::unique_ptr<KeyEditor>> create(Context& context);

  // One call at a time. After a failure the QP is in error, and a new editor is needed.
  Result<> change(u32 key, u32 pd, u32 access, bool change_atomic);

 private:
  std::unique_ptr<Pd> pd_;
  std::unique_ptr<Cq> cq_;
  std::unique_ptr<Qp> qp_;
};

}  // namespace uhca::verbs
