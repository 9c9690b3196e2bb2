// Which release of libibverbs has loaded us. Its private ABI number does not say, since several
// layouts share one, so the layout is found by experiment and must match a known one exactly.
#pragma once

#include <string_view>
#include <vector>

#include "base/result.h"
#include "provider/abi/private.h"

namespace uhca::provider::abi {

// The functions of libibverbs that a provider needs.
struct Library {
  void* (*allocate_context)(ibv_device*, int cmd_fd, size_t bytes, void* offset, u32 driver_id);
  void (*uninit_context)(void* start);
  void (*set_ops)(void* start, void* const* ops);
  ibv_qp_ex* (*qp_to_qp_ex)(ibv_qp*);
};

inline constexpr size_t kMaxSlots = 256;  // far more than any release reads
using OpTable = std::array<void*, kMaxSlots>;

struct Op {
  template <class Function>
  Op(std::string_view slot, Function* target)
      : name(slot), function(reinterpret_cast<void*>(target)) {}

  std::string_view name;
  void* function;
};
using Ops = std::vector<Op>;

class Layout {
 public:
  static Result<Layout> probe(const Library& library);

  int release() const { return release_; }  // the first that has this layout

  // Skips those that this release lacks. libibverbs answers EOPNOTSUPP for a slot left empty.
  void place(OpTable& table, const Ops& ops) const;

  // Takes `cmd_fd`. Zeroed memory of at least a pointer's size follows the ibv_context.
  ibv_context* create_context(ibv_device* device, int cmd_fd, const OpTable& ops) const;
  void* start_of(ibv_context* context) const;
  void destroy_context(ibv_context* context) const;

  void mark_extended(Qp& qp) const { qp.tail[qp_mask_word_] = Qp::kExtended; }

 private:
  Layout(const Library& library, int release, size_t context_bytes, size_t qp_mask_word)
      : library_(library),
        release_(release),
        context_bytes_(context_bytes),
        qp_mask_word_(qp_mask_word) {}

  Library library_;
  int release_;
  size_t context_bytes_;
  size_t qp_mask_word_;
};

}  // namespace uhca::provider::abi
