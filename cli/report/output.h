// These deliver a report, and fail if any of it could not be written.
#pragma once

#include <cstdio>
#include <memory>

#include "base/result.h"

namespace uhca::cli {

inline bool write_whole(std::FILE* file, std::string_view text) {
  return std::fwrite(text.data(), 1, text.size(), file) == text.size() && std::fflush(file) == 0;
}

inline Result<> save_drawing(const std::string& path, std::string_view svg) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "we"),
                                                             std::fclose);
  if (!file || !write_whole(file.get(), svg)) return fail_errno("--svg: cannot write {}", path);
  return {};
}

}  // namespace uhca::cli
