// Commands and their results as text.
#pragma once

#include <string>

#include "base/result.h"
#include "hw/layout/tables.h"

namespace uhca::hw {

// An error with Linux's errno if the reply's status is bad.
Result<> check_reply(ConstBytes in, ConstBytes out);

// One line: the name, each field that is not zero, "->" and the same for the reply. Set bits that
// belong to no field of ours appear by the offset of their word, as in qpc.word_0x120=0x8.
std::string decode_command(ConstBytes in, ConstBytes out);

// The general capabilities that are not zero, as " name=value" each.
std::string decode_capabilities(ConstBytes general);

}  // namespace uhca::hw
