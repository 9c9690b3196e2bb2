// The card's end of the command queue: it fetches entries and mailboxes, and returns replies.
#pragma once

#include <list>

#include "hw/layout/interface.h"
#include "model/card/firmware/firmware.h"

namespace uhca::model {

struct CommandObservers {
  std::function<void(ConstBytes in, ConstBytes out)> trace;
  std::function<void(std::string_view cause)> refusal;
};

class CommandInterface {
 public:
  static constexpr u32 kLogEntries = 5;
  static constexpr u32 kLogStride = 6;

  CommandInterface(EventLoop& loop, Firmware& firmware, const CommandObservers& observers)
      : loop_(loop), firmware_(firmware), observers_(observers) {}

  void set_queue(Iova address) { queue_ = address; }
  void doorbell(u32 slots);
  // Runs the commands whose time has come and whose pages are there.
  void advance();

 private:
  struct Pending {
    u32 slot = 0;
    Clock::time_point due;
    Context<hw::CmdQueueEntry> entry{};
    std::vector<u8> in;
    std::vector<Iova> output_mailboxes;
  };

  Iova entry_address(u32 slot) const { return *queue_ + (slot << kLogStride); }
  bool checks_signatures() const { return firmware_.cap<hw::CmdHcaCap::CmdifChecksum>() == 3; }
  hw::DeliveryStatus fetch(Pending& command);
  hw::DeliveryStatus follow_chain(Pending& command, bool input);
  void run(Pending& command);
  hw::DeliveryStatus store_reply(Pending& command, ConstBytes out);
  void complete(Pending& command, hw::DeliveryStatus status, bool announce);

  EventLoop& loop_;
  Firmware& firmware_;
  const CommandObservers& observers_;
  std::optional<Iova> queue_;
  std::list<Pending> pending_;
  EventLoop::Handle timer_;
  bool has_stuck_ = false;
};

}  // namespace uhca::model
