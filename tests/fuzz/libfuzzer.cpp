#include "tests/fuzz/target.h"

extern "C" int LLVMFuzzerTestOneInput(const uhca::u8* data, size_t size) {
  uhca::fuzz::run({data, size});
  return 0;
}
