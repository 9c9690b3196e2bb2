#include "device/failure_flag.h"

#include <sys/mman.h>

#include "base/types.h"

namespace uhca::device {

Result<std::unique_ptr<FailureFlag>> FailureFlag::create() {
  Fd page(memfd_create("uhca-failure", MFD_CLOEXEC));
  if (!page || ftruncate(page.get(), kPageSize) != 0) return fail_errno("cannot create a page");
  void* memory = mmap(nullptr, kPageSize, PROT_READ | PROT_WRITE, MAP_SHARED, page.get(), 0);
  if (memory == MAP_FAILED) return fail_errno("cannot map a page");

  auto* flag = static_cast<DeathFlag*>(memory);
  flag->hold();
  return std::unique_ptr<FailureFlag>(new FailureFlag(std::move(page), flag));
}

FailureFlag::~FailureFlag() {
  raise();
  munmap(flag_, kPageSize);
}

}  // namespace uhca::device
