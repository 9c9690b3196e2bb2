// The model uses InfiniBand's wire terms so often that it leaves out their namespace.
#pragma once

#include "ib/headers.h"

namespace uhca::model {

using namespace ib;

}  // namespace uhca::model
