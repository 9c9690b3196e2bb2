#pragma once

#include <cerrno>

namespace uhca {

// Gives errno back at the end of its scope, so that the program does not see our own system calls.
class KeptErrno {
 public:
  KeptErrno() = default;
  KeptErrno(const KeptErrno&) = delete;
  ~KeptErrno() { errno = value_; }

  // The scope will leave this in errno instead, because the program's call has failed.
  void replace(int error) { value_ = error; }

 private:
  int value_ = errno;
};

}  // namespace uhca
