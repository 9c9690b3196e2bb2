#include "model/card/command_interface.h"

#include <algorithm>

#include "hw/layout/mailbox.h"
#include "hw/layout/tables.h"

namespace uhca::model {
namespace {

using hw::CmdIfBox;
using hw::CmdQueueEntry;
using hw::DeliveryStatus;

constexpr size_t kShortestMessage = 8;
constexpr size_t kLongestMessage = size_t{64} << 20;

}  // namespace

void CommandInterface::doorbell(u32 slots) {
  for (u32 slot = 0; queue_ && slot < 1U << kLogEntries; ++slot) {
    if ((slots >> slot & 1) == 0) continue;
    Pending command{.slot = slot, .due = Clock::now() + firmware_.quirks.command_delay};
    if (std::ranges::find(pending_, slot, &Pending::slot) != pending_.end() ||
        !firmware_.adapter.dma_read(entry_address(slot), command.entry) ||
        CmdQueueEntry::Ownership::get(command.entry) == 0) {
      continue;
    }
    if (const DeliveryStatus status = fetch(command); status != DeliveryStatus::kOk) {
      complete(command, status, true);
    } else if (!has_stuck_ && firmware_.quirks.stuck_opcode != 0 &&
               raw(hw::opcode_of(command.in)) == firmware_.quirks.stuck_opcode) {
      has_stuck_ = true;
    } else {
      pending_.push_back(std::move(command));
    }
  }
  advance();
}

void CommandInterface::advance() {
  const Clock::time_point now = Clock::now();
  for (auto command = pending_.begin(); command != pending_.end();) {
    if (command->due > now) {
      timer_ = loop_.after(command->due - now, [this] { advance(); });
      return;
    }
    if (!firmware_.ready_for(command->in)) {
      ++command;
      continue;
    }
    run(*command);
    pending_.erase(command);
    // The command may have brought the pages that an earlier one waits for.
    command = pending_.begin();
  }
}

DeliveryStatus CommandInterface::fetch(Pending& command) {
  const ConstBytes entry = command.entry;
  const size_t in_bytes = CmdQueueEntry::InputLength::get(entry);
  const size_t out_bytes = CmdQueueEntry::OutputLength::get(entry);
  if (CmdQueueEntry::Type::get(entry) != hw::kCommandTransportPcie) return DeliveryStatus::kBadType;
  if (checks_signatures() && hw::missing_parity(entry) != 0) return DeliveryStatus::kBadSignature;
  if (in_bytes < kShortestMessage || in_bytes > kLongestMessage) {
    return DeliveryStatus::kBadInputLength;
  }
  if (out_bytes < kShortestMessage || out_bytes > kLongestMessage) {
    return DeliveryStatus::kBadOutputLength;
  }
  command.in.resize(in_bytes);
  std::copy_n(CmdQueueEntry::CommandInputInlineData::of(entry).begin(),
              std::min(in_bytes, hw::kInlineBytes), command.in.begin());
  const DeliveryStatus status = follow_chain(command, true);
  return status != DeliveryStatus::kOk ? status : follow_chain(command, false);
}

// Checks each mailbox, and collects the data of an input chain or the addresses of an output one.
DeliveryStatus CommandInterface::follow_chain(Pending& command, bool input) {
  const ConstBytes entry = command.entry;
  const size_t bytes = input ? command.in.size() : CmdQueueEntry::OutputLength::get(entry);
  u64 address = input ? hw::InputMailbox::get(entry) : hw::OutputMailbox::get(entry);
  for (size_t block = 0; block < hw::mailboxes_for(bytes); ++block) {
    Context<CmdIfBox> box;
    // The entry may point at a multiple of 512 bytes, and a mailbox only at a multiple of 1024.
    if (address % (hw::kMailboxAlignment / (block == 0 ? 2 : 1)) != 0 ||
        !firmware_.adapter.dma_read(Iova{address}, box)) {
      return input ? DeliveryStatus::kBadInputPointer : DeliveryStatus::kBadOutputPointer;
    }
    if (checks_signatures() && !hw::mailbox_is_signed(box)) return DeliveryStatus::kBadSignature;
    if (CmdIfBox::BlockNumber::get(box) != block) return DeliveryStatus::kBadBlockNumber;
    if (CmdIfBox::Token::get(box) != CmdQueueEntry::Token::get(entry)) {
      return DeliveryStatus::kBadToken;
    }
    if (input) {
      const Bytes share = hw::mailbox_share(Bytes(command.in), block);
      std::copy_n(box.begin(), share.size(), share.begin());
    } else {
      command.output_mailboxes.push_back(Iova{address});
    }
    address = hw::NextMailbox::get(box);
  }
  return DeliveryStatus::kOk;
}

void CommandInterface::run(Pending& command) {
  // The command that creates the queue of command events is not itself announced on it.
  const bool announce = firmware_.events.anyone_wants(hw::EventType::kCommandCompletion);
  std::vector<u8> out(CmdQueueEntry::OutputLength::get(command.entry));
  if (const Checked<> done = firmware_.execute(command.in, out); !done) {
    std::ranges::fill(out, 0);
    hw::MboxOut::Status::set(out, done.error().status);
    hw::MboxOut::Syndrome::set(out, done.error().syndrome);
    if (observers_.refusal) {
      observers_.refusal(fmt::format("firmware refused {} (syndrome {:#x}): {}",
                                     hw::command_name(hw::opcode_of(command.in)),
                                     done.error().syndrome, done.error().reason));
    }
  }
  if (observers_.trace) observers_.trace(command.in, out);
  complete(command, store_reply(command, out), announce);
}

DeliveryStatus CommandInterface::store_reply(Pending& command, ConstBytes out) {
  CmdQueueEntry::CommandOutputInlineData::set(command.entry, out);
  for (size_t block = 0; block < command.output_mailboxes.size(); ++block) {
    const Iova address = command.output_mailboxes[block];
    Context<CmdIfBox> box;
    if (!firmware_.adapter.dma_read(address, box)) return DeliveryStatus::kBadOutputPointer;
    std::ranges::copy(hw::mailbox_share(out, block), box.begin());
    hw::sign_mailbox(box);
    if (!firmware_.adapter.dma_write(address, box)) return DeliveryStatus::kBadOutputPointer;
  }
  return DeliveryStatus::kOk;
}

void CommandInterface::complete(Pending& command, DeliveryStatus status, bool announce) {
  CmdQueueEntry::Status::set(command.entry, status);
  CmdQueueEntry::Ownership::set(command.entry, false);
  hw::sign_entry(command.entry);
  write_with_owner_last(firmware_.adapter, entry_address(command.slot), command.entry);
  if (!announce) return;
  firmware_.events.post(
      EventEntry(hw::EventType::kCommandCompletion)
          .with<hw::CmdInterCompEvent::CommandCompletionVector>(1U << command.slot));
}

}  // namespace uhca::model
