#include "provider/abi/layout.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>

namespace uhca::provider::abi {
namespace {

struct Slot {
  std::string_view name;
  int since = 0;  // the release that added it
};

// verbs_context_ops. New slots go in alphabetically, and so move the rest.
// clang-format off
constexpr std::array<Slot, 93> kSlots = {{
    {"advise_mr"}, {"alloc_buf", 64}, {"alloc_dm"}, {"alloc_dmah", 59}, {"alloc_mw"},
    {"alloc_null_mr"}, {"alloc_parent_domain"}, {"alloc_pd"}, {"alloc_td"}, {"async_event"},
    {"attach_counters_point_flow"}, {"attach_mcast"}, {"bind_mw"}, {"close_xrcd"}, {"cq_event"},
    {"create_ah"}, {"create_comp_cntr", 65}, {"create_counters"}, {"create_cq"}, {"create_cq_ex"},
    {"create_flow"}, {"create_flow_action_esp"}, {"create_qp"}, {"create_qp_ex"},
    {"create_rwq_ind_table"}, {"create_srq"}, {"create_srq_ex"}, {"create_wq"},
    {"dealloc_dmah", 59}, {"dealloc_mw"}, {"dealloc_pd"}, {"dealloc_td"}, {"dereg_mr"},
    {"destroy_ah"}, {"destroy_comp_cntr", 65}, {"destroy_counters"}, {"destroy_cq"},
    {"destroy_flow"}, {"destroy_flow_action"}, {"destroy_qp"}, {"destroy_rwq_ind_table"},
    {"destroy_srq"}, {"destroy_wq"}, {"detach_mcast"}, {"dm_export_dmabuf_fd", 62},
    {"free_buf", 64}, {"free_context"}, {"free_dm"}, {"get_srq_num"}, {"import_dm"}, {"import_mr"},
    {"import_pd"}, {"inc_comp_cntr", 65}, {"inc_err_comp_cntr", 65}, {"modify_cq"},
    {"modify_flow_action_esp"}, {"modify_qp"}, {"modify_qp_rate_limit"}, {"modify_srq"},
    {"modify_wq"}, {"open_qp"}, {"open_xrcd"}, {"poll_cq"}, {"post_recv"}, {"post_send"},
    {"post_srq_ops"}, {"post_srq_recv"}, {"qp_attach_comp_cntr", 65}, {"query_comp_cntr_caps", 65},
    {"query_device_ex"}, {"query_ece"}, {"query_port"}, {"query_port_speed", 62}, {"query_qp"},
    {"query_qp_data_in_order"}, {"query_rt_values"}, {"query_srq"}, {"read_comp_cntr", 65},
    {"read_counters"}, {"read_err_comp_cntr", 65}, {"reg_dm_mr"}, {"reg_dmabuf_mr"}, {"reg_mr"},
    {"reg_mr_ex", 59}, {"req_notify_cq"}, {"rereg_mr"}, {"resize_cq"}, {"set_comp_cntr", 65},
    {"set_ece"}, {"set_err_comp_cntr", 65}, {"unimport_dm"}, {"unimport_mr"}, {"unimport_pd"},
}};
// clang-format on

// The first release of each layout, and the size of its verbs_context without the ibv_context that
// ends it. That holds a mutex, whose size depends on the processor.
struct Release {
  int number;
  size_t own_bytes;
};
constexpr std::array<Release, 5> kReleases = {
    {{44, 320}, {59, 344}, {62, 352}, {64, 368}, {65, 368}}};

constexpr size_t kContextAllocation = 4096;

size_t slot_index(int release, std::string_view name) {
  size_t index = 0;
  for (const Slot& slot : kSlots) {
    if (slot.since > release) continue;
    if (slot.name == name) return index;
    ++index;
  }
  return kMaxSlots;
}

// Every slot that we fill is either one of these, which libibverbs copies to a public structure,
// or lies between two of them.
bool has_slots_of(int release, const verbs_context& probe, const OpTable& markers) {
  const ibv_context_ops& ops = probe.context.ops;
  const std::initializer_list<Op> copies = {
      {"advise_mr", probe.advise_mr},
      {"alloc_dm", probe.alloc_dm},
      {"alloc_mw", ops.alloc_mw},
      {"alloc_td", probe.alloc_td},
      {"attach_mcast", ops._compat_attach_mcast},
      {"create_ah", ops._compat_create_ah},
      {"create_cq", ops._compat_create_cq},
      {"create_qp", ops._compat_create_qp},
      {"create_srq_ex", probe.create_srq_ex},
      {"dealloc_mw", ops.dealloc_mw},
      {"destroy_ah", ops._compat_destroy_ah},
      {"destroy_cq", ops._compat_destroy_cq},
      {"detach_mcast", ops._compat_detach_mcast},
      {"free_dm", probe.free_dm},
      {"get_srq_num", probe.get_srq_num},
      {"modify_cq", probe.modify_cq},
      {"open_xrcd", probe.open_xrcd},
      {"post_send", ops.post_send},
      {"post_srq_recv", ops.post_srq_recv},
      {"query_device_ex", probe.query_device_ex},
      {"query_qp", ops._compat_query_qp},
      {"query_srq", ops._compat_query_srq},
      {"reg_dm_mr", probe.reg_dm_mr},
      {"reg_mr", ops._compat_reg_mr},
      {"req_notify_cq", ops.req_notify_cq},
      {"resize_cq", ops._compat_resize_cq},
  };
  return std::ranges::all_of(copies, [&](const Op& copy) {
    return copy.function == markers[slot_index(release, copy.name)];
  });
}

// verbs_context grows at its front, and states its size just before the ibv_context that ends it.
ibv_context* find_context(void* start, const ibv_device* device) {
  for (size_t size = sizeof(verbs_context); size < kContextAllocation / 2; size += sizeof(size_t)) {
    auto* known = reinterpret_cast<verbs_context*>(static_cast<u8*>(start) + size) - 1;
    if (known->sz == size && known->context.device == device) return &known->context;
  }
  return nullptr;
}

Result<size_t> find_qp_mask(const Library& library) {
  for (size_t word = 0; word < Qp{}.tail.size(); ++word) {
    Qp qp{};
    qp.tail[word] = Qp::kExtended;
    if (library.qp_to_qp_ex(&qp.qp_base) != nullptr) return word;
  }
  return fail(ENOTSUP, "its QPs have an unknown layout");
}

}  // namespace

Result<Layout> Layout::probe(const Library& library) {
  Device device{};
  device.references = 1;
  void* start = library.allocate_context(&device, -1, kContextAllocation, nullptr, 0);
  if (start == nullptr) return fail_errno("cannot allocate a context");
  const std::unique_ptr<void, decltype(&std::free)> memory(start, std::free);
  const std::unique_ptr<void, decltype(library.uninit_context)> uninit(start,
                                                                       library.uninit_context);

  ibv_context* context = find_context(start, &device);
  if (context == nullptr) return fail(ENOTSUP, "its contexts have an unknown layout");
  const verbs_context& probe = *verbs_get_ctx(context);

  // Each slot gets a value of its own, to see where it lands. None is ever called.
  OpTable markers;
  for (void*& marker : markers) marker = &marker;
  library.set_ops(start, markers.data());
  for (const Release& release : kReleases) {
    if (release.own_bytes + sizeof(ibv_context) == probe.sz &&
        has_slots_of(release.number, probe, markers)) {
      return Layout(library, release.number, probe.sz, TRY(find_qp_mask(library)));
    }
  }
  return fail(ENOTSUP, "its table of operations is not that of any rdma-core from {} to {}",
              kReleases.front().number, kReleases.back().number);
}

void Layout::place(OpTable& table, const Ops& ops) const {
  for (const Op& op : ops) {
    if (const size_t index = slot_index(release_, op.name); index < kMaxSlots) {
      table[index] = op.function;
    }
  }
}

ibv_context* Layout::create_context(ibv_device* device, int cmd_fd, const OpTable& ops) const {
  void* start = library_.allocate_context(device, cmd_fd, kContextAllocation, nullptr, 0);
  if (start == nullptr) return nullptr;
  library_.set_ops(start, ops.data());
  return reinterpret_cast<ibv_context*>(static_cast<u8*>(start) + context_bytes_) - 1;
}

void* Layout::start_of(ibv_context* context) const {
  return reinterpret_cast<u8*>(context + 1) - context_bytes_;
}

void Layout::destroy_context(ibv_context* context) const {
  void* start = start_of(context);
  library_.uninit_context(start);
  std::free(start);
}

}  // namespace uhca::provider::abi
