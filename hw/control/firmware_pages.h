// Firmware keeps its objects in host memory, which it borrows a page at a time.
#pragma once

#include <map>
#include <memory>

#include "hw/command_channel.h"
#include "hw/dma_buffer.h"
#include "hw/layout/hca.h"

namespace uhca::hw {

class FirmwarePages {
 public:
  FirmwarePages(OwnerBus& bus, CommandChannel& commands) : bus_(bus), commands_(commands) {}

  // Asks what firmware needs for a stage of bring-up, and lends it.
  Result<> satisfy(PageStage stage);
  // Answers a page request event. A negative count offers pages back.
  Result<> answer(std::int32_t count);
  // Fails once firmware has returned nothing for so long.
  Result<> reclaim_all(Duration timeout);

  size_t lent() const { return lent_.size(); }

 private:
  // A block is freed when none of its pages is lent. Until then the others are lent first.
  struct Block {
    explicit Block(DmaBuffer memory) : memory(std::move(memory)) {}

    DmaBuffer memory;
    u32 lent = 0;
  };
  using Pages = std::map<u64, std::shared_ptr<Block>>;  // by address

  Result<> stock(u32 count);
  Result<> give(u32 count);
  Result<> decline(const Error& cause);
  Result<u32> take(u32 count);
  Result<> put_back(ConstBytes list);

  OwnerBus& bus_;
  CommandChannel& commands_;
  Pages lent_;
  Pages spare_;
};

}  // namespace uhca::hw
