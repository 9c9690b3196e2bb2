#include "model/card/owner_bus.h"

#include <map>

#include "base/byte_order.h"
#include "model/card/program_bus.h"

namespace uhca::model {
namespace {

// The owner's UAR passes EQ doorbells to firmware, and the others to the adapter.
class OwnerUar final : public hw::UarTrap {
 public:
  OwnerUar(Card& card, const hw::Uar& engine) : card_(card), engine_(engine) {}

  // The adapter lives in this process, so a direct call spares the system call that would wake it.
  void write64(u32 offset, u64 stored) noexcept override {
    card_.adapter().uar_write(engine_.index, offset, stored);
  }
  void write32(u32 offset, u32 stored) noexcept override {
    card_.write_bar(engine_.index * kPageSize + offset, bytes_of(stored));
  }
  void idle() noexcept override { engine_.trap->idle(); }

 private:
  Card& card_;
  hw::Uar engine_;
};

// The card and its driver share a thread, so an interrupt needs no descriptor.
class CardInterrupt {
 public:
  CardInterrupt(CardInterrupt*& line, EventLoop& loop, std::function<void()> handler)
      : line_(line), loop_(loop), handler_(std::move(handler)) {
    line_ = this;
  }
  ~CardInterrupt() { line_ = nullptr; }

  void raise() {
    if (!call_.pending()) call_ = loop_.after({}, [this] { handler_(); });
  }

 private:
  CardInterrupt*& line_;
  EventLoop& loop_;
  std::function<void()> handler_;
  EventLoop::Handle call_;
};

class CardBus final : public hw::OwnerBus {
 public:
  CardBus(Card& card, Machine& machine, hw::PciIdentity identity, u64 grant_id,
          std::unique_ptr<hw::Bus> memory)
      : card_(card), machine_(machine), identity_(std::move(identity)), grant_id_(grant_id) {
    own_ = std::move(memory);
    card_.on_interrupt([this](u32 vector) {
      if (interrupts_[vector] != nullptr) interrupts_[vector]->raise();
    });
  }

  ~CardBus() override {
    card_.on_interrupt({});
    card_.reset();
    card_.allow_dma(true);
    own_.reset();
    machine_.evict(grant_id_);
  }

  Result<hw::Uar> map_uar(u32 index) override {
    const hw::Uar engine = TRY(own_->map_uar(index));
    return hw::Uar{.index = index, .trap = &uars_.try_emplace(index, card_, engine).first->second};
  }

  u32 read32(u64 offset) override {
    be32 value;
    card_.read_bar(offset, writable_bytes_of(value));
    return value.value();
  }

  void write32(u64 offset, u32 value) override { card_.write_bar(offset, bytes_of(be32{value})); }

  const hw::PciIdentity& identity() const override { return identity_; }

  Result<> reset() override {
    if (!identity_.has_reset) return fail(ENOTSUP, "the function has no reset");
    card_.reset();
    return {};
  }

  Result<> allow_dma(bool allow) override {
    card_.allow_dma(allow);
    return {};
  }

  Result<u32> read_gateway(hw::GatewayRegister which) override {
    return TRY(gateway())->read(which);
  }

  Result<> write_gateway(hw::GatewayRegister which, u32 value) override {
    TRY(gateway())->write(which, value);
    return {};
  }

  Result<ObserverToken> connect(u32 vector, EventLoop& loop,
                                std::function<void()> handler) override {
    if (vector >= kInterruptVectors) return fail(EINVAL, "the card has no interrupt {}", vector);
    return std::make_shared<CardInterrupt>(interrupts_[vector], loop, std::move(handler));
  }

  // While the driver waits, the event loop cannot run the card's timers, so the bus does it.
  void idle() override { card_.advance(); }

  Result<hw::BusGrant> admit(pid_t client, Fd memory) override {
    return machine_.admit(card_.adapter().function(), client, std::move(memory));
  }
  void evict(u64 grant_id) override { machine_.evict(grant_id); }

 private:
  Result<Gateway*> gateway() {
    if (card_.quirks().virtual_function) return fail(ENOTSUP, "the function has no gateway");
    return &card_.gateway();
  }

  Card& card_;
  Machine& machine_;
  hw::PciIdentity identity_;
  u64 grant_id_;
  std::map<u32, OwnerUar> uars_;
  std::array<CardInterrupt*, kInterruptVectors> interrupts_{};
};

}  // namespace

Result<std::unique_ptr<hw::OwnerBus>> open_owner_bus(Card& card, Machine& machine,
                                                     hw::PciIdentity identity) {
  hw::BusGrant grant = TRY(machine.admit(card.adapter().function(), getpid(), Fd()));
  const u64 id = grant.id;
  Result<std::unique_ptr<hw::Bus>> memory = open_bus(std::move(grant));
  if (!memory) {
    machine.evict(id);
    return Failure(std::move(memory).error());
  }
  return std::make_unique<CardBus>(card, machine, std::move(identity), id, *std::move(memory));
}

}  // namespace uhca::model
