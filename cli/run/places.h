// From return addresses to functions and lines, as far as addr2line and the symbols allow.
#pragma once

#include <map>
#include <vector>

#include "ipc/strict.h"

namespace uhca::cli {

class Places {
 public:
  // Returns "posted in send_one at client.c:42, from main at client.c:60", for example.
  std::string describe(const ipc::MisuseReport::Deed& deed);

 private:
  struct Place {
    std::string function;  // It is empty if it is unknown.
    std::string where;     // This is a source file and a line, or else a binary and an offset.
  };

  // An address lies in several places if functions were inlined there. The innermost is first.
  const std::vector<Place>& places_at(const ipc::CodeAddress& address);

  std::map<std::pair<std::string, u64>, std::vector<Place>> known_;
};

}  // namespace uhca::cli
