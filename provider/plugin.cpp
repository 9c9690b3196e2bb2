// The provider's entry: libibverbs loads this library, which then registers itself.
#include <dlfcn.h>

#include <cstdio>
#include <optional>

#include "hw/vfio/vfio.h"
#include "ipc/client/client.h"
#include "provider/direct/table.h"
#include "provider/ops/ops.h"
#include "software/bus.h"

namespace uhca::provider {
namespace {

// The private ABI numbers of rdma-core 44 to 65. meson.build names a file for each.
constexpr std::array kPrivateAbis = {34, 57, 59, 64, 65};

std::optional<abi::Layout> g_layout;
abi::OpTable g_ops;
abi::OpTable g_strict_ops;

// Runs a call from libibverbs. A failure is printed and sets errno, and nothing else changes errno.
template <class Action>
auto or_nothing(const char* what, Action action) noexcept {
  KeptErrno kept;
  const auto outcome = [&]() -> decltype(action()) {
    try {
      return action();
    } catch (const std::exception&) {
      return Failure(Error{ENOMEM, "out of memory"});
    }
  }();
  if (!outcome) {
    std::fprintf(stderr, "uhca: %s: %s\n", what, outcome.error().message.c_str());
    kept.replace(outcome.error().code);
  }
  return outcome.value_or(typename decltype(outcome)::value_type{});
}

bool match_device(abi::SysfsDevice* sysfs) noexcept {
  return or_nothing("cannot list devices", [&]() -> Result<bool> {
    return ipc::Client::serves(sysfs->ibdev_path.data());
  });
}

abi::Device* alloc_device(abi::SysfsDevice* /*sysfs*/) noexcept {
  auto* device = new (std::nothrow) abi::Device{};
  if (device != nullptr) device->core_support = abi::kOptionalAccessFlags;
  return device;
}

void uninit_device(abi::Device* device) noexcept { delete device; }

Result<std::unique_ptr<hw::Bus>> open_bus(hw::BusGrant grant) {
  if (grant.kind == hw::BusKind::kModel) return software::open_bus(std::move(grant));
  if (grant.kind == hw::BusKind::kVfio) return hw::open_vfio_client(std::move(grant));
  return fail(EPROTO, "the daemon granted a bus of unknown kind {}", raw(grant.kind));
}

Result<ibv_context*> open_context(ibv_device* device, Fd cmd_fd) {
  const std::optional<ipc::StrictSettings> settings = TRY(ipc::StrictSettings::from_environment());
  std::unique_ptr<ipc::Client> client = TRY(ipc::Client::open(device->ibdev_path, open_bus));
  Fd async_fd = client->release_async_fd();
  std::unique_ptr<verbs::Context> verbs = TRY(verbs::Context::open(*client));
  auto strict = settings ? TRY(StrictContext::open(*client, *verbs, *settings)) : nullptr;
  auto session =
      std::make_unique<Session>(*g_layout, std::move(client), std::move(verbs), std::move(strict));
  ibv_context* context =
      g_layout->create_context(device, cmd_fd.release(), settings ? g_strict_ops : g_ops);
  if (context == nullptr) return fail_errno("cannot allocate a context");
  context->async_fd = async_fd.release();
  context->num_comp_vectors = 1;
  Session::attach(std::move(session), context);
  return context;
}

void* alloc_context(ibv_device* device, int cmd_fd, void* /*private_data*/) noexcept {
  const NoCancellation uninterrupted;
  return or_nothing(device->name, [&]() -> Result<void*> {
    return g_layout->start_of(TRY(open_context(device, Fd(cmd_fd))));
  });
}

void free_context(ibv_context* context) noexcept {
  const KeptErrno kept;
  const NoCancellation uninterrupted;
  const Session* session = &Session::of(context);
  session->forget_lost_descriptors();
  // A forked child shares its parent's session, and closes only its own descriptors.
  if (session->is_ours()) delete session;
  g_layout->destroy_context(context);
}

constexpr abi::DeviceOps kDeviceOps = {
    .name = "uhca",
    .min_kernel_abi = 0,
    .max_kernel_abi = UINT32_MAX,
    .match_device = match_device,
    .alloc_context = alloc_context,
    .alloc_device = alloc_device,
    .uninit_device = uninit_device,
};

template <class Function>
Result<> find(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  if (function == nullptr) return fail(ENOTSUP, "it has no {}", name);
  return {};
}

// By name and not by linking, because the symbols' versions change with the release.
Result<> register_provider() {
  void* ibverbs = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (ibverbs == nullptr) return fail(ENOENT, "libibverbs.so.1 is not loaded");

  void (*register_driver)(const abi::DeviceOps*) = nullptr;
  for (const int number : kPrivateAbis) {
    const std::string name = fmt::format("verbs_register_driver_{}", number);
    if (find(ibverbs, name.c_str(), register_driver)) break;
  }
  dlerror();  // the misses are not the program's errors
  if (register_driver == nullptr) return fail(ENOTSUP, "its private ABI is unknown");

  abi::Library library{};
  TRY(find(ibverbs, "_verbs_init_and_alloc_context", library.allocate_context));
  TRY(find(ibverbs, "verbs_uninit_context", library.uninit_context));
  TRY(find(ibverbs, "verbs_set_ops", library.set_ops));
  TRY(find(ibverbs, "ibv_qp_to_qp_ex", library.qp_to_qp_ex));
  const abi::Layout& layout = g_layout.emplace(TRY(abi::Layout::probe(library)));

  layout.place(g_ops, {{"free_context", free_context}});
  for (const auto ops : {device_ops, memory_ops, cq_ops, srq_ops, qp_ops, flow_ops}) {
    layout.place(g_ops, ops());
  }
  g_strict_ops = g_ops;
  layout.place(g_strict_ops, inspected_ops());
  decltype(ibv_open_device)* open_device = nullptr;
  TRY(find(ibverbs, "ibv_open_device", open_device));
  offer_direct_verbs(
      [](const ibv_device* device) {
        return static_cast<const abi::Device*>(device)->ops == &kDeviceOps;
      },
      open_device);
  register_driver(&kDeviceOps);
  return {};
}

[[gnu::constructor]] void load() noexcept {
  constexpr const char* kRefusal = "this libibverbs is not supported, so no device will appear";
  or_nothing(kRefusal, []() -> Result<bool> {
    TRY(register_provider());
    return true;
  });
}

}  // namespace
}  // namespace uhca::provider
