#pragma once

#include <infiniband/verbs.h>

namespace uhca::provider {

// Gives the direct verbs to the shim, if that is loaded.
void offer_direct_verbs(bool (*drives)(const ibv_device*), decltype(ibv_open_device)* open_device);

}  // namespace uhca::provider
