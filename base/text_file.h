// The one way in for the text files that users write: topologies, addresses and OpenSM's settings.
#pragma once

#include <string>

#include "base/result.h"

namespace uhca {

// Returns UTF-8 in which \n ends each line, with no byte order mark, no terminal's escape sequence
// and no no-break space. `bytes` is UTF-8, or UTF-16 with the mark that Windows gives it. `file` is
// for messages.
Result<std::string> decode_text(std::string bytes, std::string_view file);

// Reads a file or a pipe, and decodes it.
Result<std::string> read_users_file(const std::string& path, size_t most_mebibytes = 16);

}  // namespace uhca
