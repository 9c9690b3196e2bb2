// Firmware keeps its objects in host memory, which it borrows a page at a time.
#pragma once

#include <memory>
#include <unordered_map>

#include "hw/command_channel.h"
#include "hw/dma_buffer.h"
#include "hw/layout/hca.h"

namespace uhca::hw {

class FirmwarePages {
 public:
  FirmwarePages(Bus& bus, CommandChannel& commands) : bus_(bus), commands_(commands) {}

  // Asks what firmware needs for a stage of bring-up, and lends it.
  Result<> satisfy(PageStage stage);
  // Answers a page request event. A negative count offers pages back.
  Result<> answer(std::int32_t count);
  Result<> reclaim_all();

  size_t lent() const { return lent_.size(); }

 private:
  Result<> give(u32 count);
  Result<u32> take(u32 count);

  Bus& bus_;
  CommandChannel& commands_;
  // By address. A block is freed when the last of its pages has come back.
  std::unordered_map<u64, std::shared_ptr<DmaBuffer>> lent_;
};

}  // namespace uhca::hw
