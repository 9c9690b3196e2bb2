#include "hw/control/event_queue.h"

#include "hw/barrier.h"
#include "hw/command.h"

namespace uhca::hw {

Result<> EventQueue::create(Bus& bus, CommandChannel& commands, const Uar& uar,
                            const EqShape& shape) {
  uar_ = uar;
  size_ = 1U << shape.log_size;
  ring_ = TRY(DmaBuffer::allocate(bus, align_up(size_ * Eqe::kBytes, kPageSize)));
  // The device writes an owner bit of zero on its first pass, and flips it on each one after.
  for (u32 i = 0; i < size_; ++i) Eqe::Owner::set(ring_.bytes().subspan(i * Eqe::kBytes), true);

  Command<CreateEqIn> create(ring_.pages().list_bytes());
  const Bytes context = create.section<CreateEqIn::EqContextEntry>();
  Eqc::LogEqSize::set(context, shape.log_size);
  Eqc::UarPage::set(context, uar.index);
  Eqc::Intr::set(context, shape.vector);
  Eqc::LogPageSize::set(context, ring_.pages().log_pages());
  store_be<u64>(create.section<CreateEqIn::EventBitmask>().data(), shape.event_mask);
  ring_.pages().write(create.tail());
  number_ = static_cast<EqNumber>(CreateEqOut::EqNumber::get(TRY(create.run(commands))));
  arm();
  return {};
}

Result<> EventQueue::destroy(CommandChannel& commands) {
  if (!number_) return {};
  const EqNumber number = *std::exchange(number_, std::nullopt);
  return Command<DestroyEqIn>().set<DestroyEqIn::EqNumber>(number).perform(commands);
}

std::optional<EqEntry> EventQueue::pop() {
  if (!number_) return std::nullopt;
  const Bytes slot = ring_.bytes().subspan((consumed_ & (size_ - 1)) * Eqe::kBytes, Eqe::kBytes);
  const volatile u8& owner = slot.back();
  if ((owner & 1) != ((consumed_ & size_) != 0 ? 1 : 0)) return std::nullopt;
  // The entry is read only after the bit that announces it.
  order_reads_from_device();
  EqEntry entry;
  std::ranges::copy(slot, entry.begin());
  // In a long burst, tell the device of the room before it takes the ring for full.
  if (++consumed_ % (size_ / 4) == 0) ring_doorbell(kUarEqUpdate);
  return entry;
}

void EventQueue::ring_doorbell(u32 offset) {
  if (!number_) return;
  // The device may overwrite the entries that have been read.
  order_reads_from_device();
  const be32 value{u32{raw(*number_)} << 24 | (consumed_ & 0xffffff)};
  with_doorbell(uar_, [&](auto doorbell) { doorbell.write32(uar_, offset, value.stored()); });
}

}  // namespace uhca::hw
