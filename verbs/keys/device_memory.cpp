#include "verbs/keys/device_memory.h"

#include "hw/layout/key.h"

namespace uhca::verbs {
namespace {

constexpr u32 kLogDeviceMemoryUnit = 6;

u64 allocated_size(u64 length) { return align_up(length, 1 << kLogDeviceMemoryUnit); }

}  // namespace

Result<std::unique_ptr<DeviceMemory>> DeviceMemory::allocate(Context& context, u64 length,
                                                             u32 log_alignment) {
  using In = hw::AllocMemicIn;
  const Capabilities& caps = context.capabilities();
  if (caps.device.max_dm_size == 0) return fail(EOPNOTSUPP, "the device has no memory to offer");
  if (length == 0 || length > caps.device.max_dm_size) {
    return fail(EINVAL, "the length must be 1 to {} bytes, not {}", caps.device.max_dm_size,
                length);
  }
  if (log_alignment > caps.log_max_device_memory_alignment) {
    return fail(EINVAL, "log_align_req is at most {}, not {}", caps.log_max_device_memory_alignment,
                log_alignment);
  }
  std::unique_ptr<DeviceMemory> memory(new DeviceMemory(context));
  const Result<hw::Reply> reply =
      hw::Command<In>()
          .set<In::LogMemicAddrAlignment>(std::max(log_alignment, kLogDeviceMemoryUnit) -
                                          kLogDeviceMemoryUnit)
          .set<In::RangeStartAddr>(caps.device_memory_start)
          .set<In::RangeSize>(caps.device_memory_span)
          .set<In::MemicSize>(allocated_size(length))
          .run(context.host());
  if (!reply && reply.error().code == EAGAIN) {
    return fail(ENOMEM, "the device's memory has no {} free bytes in one piece", length);
  }
  memory->start_ = hw::AllocMemicOut::MemicStartAddr::get(TRY(reply));
  memory->length_ = length;
  return memory;
}

Result<> DeviceMemory::destroy() {
  using In = hw::DeallocMemicIn;
  if (length_ == 0) return {};
  TRY(check_unused("MRs"));
  const Result<hw::Reply> reply = hw::Command<In>()
                                      .set<In::MemicStartAddr>(start_)
                                      .set<In::MemicSize>(allocated_size(length_))
                                      .run(context_.host());
  if (!context_.host().failed()) TRY(reply);
  length_ = 0;
  return {};
}

Result<u64> DeviceMemory::locate(u64 offset, u64 length) const {
  if (offset <= length_ && length <= length_ - offset) return start_ + offset;
  return fail(EFAULT, "{} bytes at offset {} do not lie within the {} allocated", length, offset,
              length_);
}

Result<u64> DeviceMemory::locate_words(u64 offset, u64 length) const {
  const u64 start = TRY(locate(offset, length));
  if ((offset | length) % sizeof(u32) == 0) return start;
  return fail(EINVAL, "offset {} and length {} must be multiples of 4", offset, length);
}

Result<> DeviceMemory::write(u64 offset, ConstBytes data) const {
  write_bar(context_.bus(), TRY(locate_words(offset, data.size())), data);
  return {};
}

Result<> DeviceMemory::read(u64 offset, Bytes data) const {
  read_bar(context_.bus(), TRY(locate_words(offset, data.size())), data);
  return {};
}

}  // namespace uhca::verbs
