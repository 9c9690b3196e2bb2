#include <dlfcn.h>
#include <unistd.h>

#include "model/network/dpdk/ethdev.h"

namespace uhca::model {

Result<std::unique_ptr<Ethernet>> open_ethdev(const std::string& directory,
                                              const EthdevOptions& options) {
  // An installed module is among the other libraries, and a build tree has it in this folder.
  for (const char* place : {"", "/model/network/dpdk"}) {
    const std::string path = directory + place + "/libuhca-dpdk.so";
    if (access(path.c_str(), F_OK) != 0) continue;
    // DPDK's drivers, which it loads in turn, look for its symbols in the global scope.
    void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
    void* entry = module != nullptr ? dlsym(module, "uhca_open_ethdev") : nullptr;
    if (entry == nullptr) return fail(ENOENT, "--dpdk needs DPDK's libraries: {}", dlerror());
    Result<std::unique_ptr<Ethernet>> port;
    reinterpret_cast<decltype(&uhca_open_ethdev)>(entry)(options, port);
    return port;
  }
  return fail(EOPNOTSUPP,
              "this uhca was built without DPDK: install libdpdk-dev and build it again");
}

}  // namespace uhca::model
