#include "hw/control/command_queue.h"

#include "hw/barrier.h"
#include "hw/control/init_segment.h"
#include "hw/control/timeouts.h"
#include "hw/layout/mailbox.h"
#include "hw/trace/decode.h"

namespace uhca::hw {
namespace {

const char* delivery_text(DeliveryStatus status) {
  using enum DeliveryStatus;
  switch (status) {
    case kBadSignature:
      return "bad signature";
    case kBadToken:
      return "bad token";
    case kBadBlockNumber:
      return "bad mailbox number";
    case kBadOutputPointer:
      return "bad output pointer";
    case kBadInputPointer:
      return "bad input pointer";
    case kBadInputLength:
      return "bad input length";
    case kBadOutputLength:
      return "bad output length";
    case kReservedNotZero:
      return "a reserved field is set";
    case kBadType:
      return "bad entry type";
    default:
      return "internal error";
  }
}

Bytes mailbox_at(const DmaBuffer& chain, size_t block) {
  return chain.bytes().subspan(block * kMailboxAlignment, CmdIfBox::kBytes);
}

}  // namespace

Result<> CommandQueue::start() {
  TRY(wait_for_firmware(bus_, options_.boot_timeout));
  const u32 revision = read_register<InitialSeg::CmdInterfaceRev>(bus_);
  if (revision != kCommandInterfaceRevision) {
    return fail(ENOTSUP, "firmware has command interface revision {}, and the driver needs {}",
                revision, kCommandInterfaceRevision);
  }
  const u32 log_size = read_register<InitialSeg::LogCmdqSize>(bus_);
  log_stride_ = read_register<InitialSeg::LogCmdqStride>(bus_);
  // The doorbell has one bit for each entry, and the queue has one page.
  if (log_size < 1 || log_size > 5 || log_stride_ < 6 || log_size + log_stride_ > 12) {
    return fail(ENOTSUP, "firmware asks for a command queue of 2^{} entries of 2^{} bytes",
                log_size, log_stride_);
  }
  entries_ = TRY(DmaBuffer::allocate(bus_, kPageSize));
  slots_.resize(size_t{1} << log_size);

  TRY(bus_.allow_dma(true));
  // Firmware takes the address when its low half is written.
  order_writes_before_doorbell();
  bus_.write32(kRegisterOf<InitialSeg::CmdqPhyAddr6332>, raw(entries_.iova()) >> 32);
  bus_.write32(kRegisterOf<InitialSeg::CmdqPhyAddr3112>, static_cast<u32>(raw(entries_.iova())));
  adopt_command_timeouts(bus_, options_);
  return wait_for_firmware(bus_, options_.queue_timeout);
}

Result<> CommandQueue::execute(ConstBytes in, Bytes out) {
  constexpr size_t kHeaderBytes = 8;
  if (in.size() < kHeaderBytes || out.size() < kHeaderBytes) {
    return fail(EINVAL, "a command and its reply each have at least {} bytes", kHeaderBytes);
  }
  const Opcode opcode = opcode_of(in);
  const u32 slot = TRY(free_slot(opcode));
  TRY(post(slot, in, out.size()));
  TRY(wait(slot, opcode));

  const auto delivery = static_cast<DeliveryStatus>(CmdQueueEntry::Status::get(entry(slot)));
  if (delivery != DeliveryStatus::kOk) {
    return fail(EIO, "{} did not reach firmware: {} (delivery status {:#x})", command_name(opcode),
                delivery_text(delivery), raw(delivery));
  }
  collect(slot, out);
  if (options_.trace) options_.trace(in, out);
  return check_reply(in, out);
}

Bytes CommandQueue::entry(u32 slot) const {
  return entries_.bytes().subspan(slot << log_stride_, CmdQueueEntry::kBytes);
}

bool CommandQueue::firmware_owns(u32 slot) const {
  const volatile u8& status_and_owner = entry(slot).back();
  const bool owned = (status_and_owner & 1) != 0;
  // The reply is read only after the bit that announces it.
  order_reads_from_device();
  return owned;
}

Result<u32> CommandQueue::free_slot(Opcode opcode) const {
  const u32 page_slot = slots_.size() - 1;
  if (opcode == Opcode::kManagePages && !firmware_owns(page_slot)) return page_slot;
  for (u32 slot = 0; slot < page_slot && opcode != Opcode::kManagePages; ++slot) {
    if (!firmware_owns(slot)) return slot;
  }
  return fail(EBUSY, "{}: commands that firmware never finished fill the queue",
              command_name(opcode));
}

Result<> CommandQueue::post(u32 slot, ConstBytes in, size_t out_bytes) {
  token_ = token_ % 255 + 1;
  Slot& boxes = slots_[slot];
  TRY(link_mailboxes(boxes.input, mailboxes_for(in.size()), in));
  TRY(link_mailboxes(boxes.output, mailboxes_for(out_bytes), {}));

  const Bytes posted = entry(slot);
  std::ranges::fill(posted, 0);
  CmdQueueEntry::Type::set(posted, kCommandTransportPcie);
  CmdQueueEntry::InputLength::set(posted, in.size());
  CmdQueueEntry::OutputLength::set(posted, out_bytes);
  CmdQueueEntry::CommandInputInlineData::set(posted, in);
  if (in.size() > kInlineBytes) InputMailbox::set(posted, boxes.input.iova());
  if (out_bytes > kInlineBytes) OutputMailbox::set(posted, boxes.output.iova());
  CmdQueueEntry::Token::set(posted, token_);
  CmdQueueEntry::Ownership::set(posted, true);
  sign_entry(posted);

  // Firmware reads the entry and its mailboxes as soon as it sees the doorbell.
  order_writes_before_doorbell();
  bus_.write32(kRegisterOf<InitialSeg::CommandDoorbellVector>, 1U << slot);
  return {};
}

// An empty message leaves the mailboxes blank, for a reply.
Result<> CommandQueue::link_mailboxes(DmaBuffer& chain, size_t count, ConstBytes message) {
  if (chain.size() < count * kMailboxAlignment) {
    const size_t size = std::bit_ceil(std::max(count * kMailboxAlignment, kPageSize));
    chain = TRY(DmaBuffer::allocate(bus_, size));
  }
  for (size_t block = 0; block < count; ++block) {
    const Bytes box = mailbox_at(chain, block);
    std::ranges::fill(box, 0);
    if (!message.empty()) std::ranges::copy(mailbox_share(message, block), box.begin());
    if (block + 1 < count) NextMailbox::set(box, chain.iova() + (block + 1) * kMailboxAlignment);
    CmdIfBox::BlockNumber::set(box, block);
    CmdIfBox::Token::set(box, token_);
    sign_mailbox(box);
  }
  return {};
}

Result<> CommandQueue::wait(u32 slot, Opcode opcode) {
  Patience patience(bus_, options_.command_timeout);
  while (firmware_owns(slot)) {
    if (serve_ && opcode != Opcode::kManagePages) serve_();
    if (patience.long_wait()) TRY(check_health(bus_));
    if (!patience.wait() && firmware_owns(slot)) {
      return fail(ETIMEDOUT, "{}: firmware gave no answer in {} ms", command_name(opcode),
                  options_.command_timeout / 1ms);
    }
  }
  return {};
}

void CommandQueue::collect(u32 slot, Bytes out) const {
  const Bytes head = CmdQueueEntry::CommandOutputInlineData::of(entry(slot));
  std::copy_n(head.begin(), std::min(out.size(), kInlineBytes), out.begin());
  for (size_t block = 0; block < mailboxes_for(out.size()); ++block) {
    const Bytes share = mailbox_share(out, block);
    std::copy_n(mailbox_at(slots_[slot].output, block).begin(), share.size(), share.begin());
  }
}

}  // namespace uhca::hw
