#include <dlfcn.h>
#include <unistd.h>

#include "daemon/dpdk/ethdev.h"
#include "daemon/process/environment.h"

namespace uhca::daemon {

Result<std::unique_ptr<model::Ethernet>> open_ethdev(const EthdevOptions& options) {
  // Installed, it is among the other libraries; in a build tree it is beside its sources' objects.
  const std::string directory = TRY(library_directory());
  for (const char* place : {"", "/daemon/dpdk"}) {
    const std::string path = directory + place + "/libuhca-dpdk.so";
    if (access(path.c_str(), F_OK) != 0) continue;
    // DPDK's drivers, which it loads in turn, look for its symbols in the global scope.
    void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
    void* entry = module != nullptr ? dlsym(module, "uhca_open_ethdev") : nullptr;
    if (entry == nullptr) return fail(ENOENT, "--dpdk needs DPDK's libraries: {}", dlerror());
    Result<std::unique_ptr<model::Ethernet>> port;
    reinterpret_cast<decltype(&uhca_open_ethdev)>(entry)(options, port);
    return port;
  }
  return fail(EOPNOTSUPP,
              "this uhca was built without DPDK: install libdpdk-dev and build it again");
}

}  // namespace uhca::daemon
