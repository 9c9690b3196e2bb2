// Memory on the adapter, which the host reaches through BAR 0.
#pragma once

#include "verbs/context.h"

namespace uhca::verbs {

class DeviceMemory : public Usable {
 public:
  static Result<std::unique_ptr<DeviceMemory>> allocate(Context& context, u64 length,
                                                        u32 log_alignment);
  ~DeviceMemory() { (void)destroy(); }
  Result<> destroy();

  // The offset in BAR 0 of a part of this memory.
  Result<u64> locate(u64 offset, u64 length) const;

  // Maps all of it, for a program that stores to it by itself.
  Result<Bytes> map() const {
    return Bytes(TRY(context_.bus().map_device_memory(start_, length_)), length_);
  }

  Result<> write(u64 offset, ConstBytes data) const;
  Result<> read(u64 offset, Bytes data) const;

 private:
  Result<u64> locate_words(u64 offset, u64 length) const;
  explicit DeviceMemory(Context& context) : context_(context) {}

  Context& context_;
  u64 start_ = 0;
  u64 length_ = 0;
};

}  // namespace uhca::verbs
