#include "model/strict/inspection.h"

#include <dlfcn.h>

#include "model/strict/ends.h"
#include "model/transport/doorbell.h"

namespace uhca::model {
namespace {

constinit Inspection* latest = nullptr;

// The calls that end a process reuse the stack, so they change any buffer that was on it.
bool is_on_this_stack(const Work::Piece& piece) {
  constexpr u64 kStackBytes = u64{8} << 20;
  const auto here = reinterpret_cast<u64>(__builtin_frame_address(0));
  return piece.memory.overlaps({here - kStackBytes, here + kStackBytes});
}

Send* send_at(SendRecord& record, u16 counter) {
  const auto found = std::ranges::find(record.sends, counter, &Send::start);
  return found != record.sends.end() ? &*found : nullptr;
}

// Returns the request whose completion did not fit in the CQ.
Culprit culprit_of_overrun(ContextRecord& context, SendRecord& record, u32 cq) {
  const Qp& qp = record.qp;
  const Send* send = raw(qp.config.send_cq) == cq ? send_at(record, qp.send.head) : nullptr;
  if (send != nullptr) return *send;
  const ReceiveCursor cursor = qp.cursor.load();
  const auto receive = context.receives.find(
      cursor.holds() ? ContextRecord::ReceiveKey{{true, cursor.held_srq()}, cursor.held_index()}
                     : ContextRecord::ReceiveKey{{false, qp.number}, cursor.taken()});
  return receive != context.receives.end() ? Culprit(receive->second) : record.culprit();
}

void review(ContextRecord& context, SendRecord& record) {
  Strictness& noted = record.qp.strictness;
  if (const u32 counter = noted.undelivered.exchange(0); counter != 0) {
    if (Send* send = send_at(record, counter - 1)) report_no_receive(*send);
  }
  if (const u32 cq = noted.overran.exchange(0); cq != 0) {
    culprit_of_overrun(context, record, cq - 1)
        .report(hw::Misuse::kCqOverflow,
                "its completion overflowed CQ {:#x}, which holds {}, and that ends every QP that "
                "uses the CQ; make the CQ as large as all that can complete before a poll",
                cq - 1, (1U << context.adapter.cqs[cq - 1].config.log_size) - 1);
  }
  const Drops drops = noted.drops.exchange({});
  // On Ethernet the sender has no LID.
  std::array<char, 16> lid{};
  if (drops.source_lid != 0) fmt::format_to(lid.data(), "LID {} ", u64{drops.source_lid});
  const char* source_lid = lid.data();
  for (u32 count = drops.count; count != 0; --count) {
    record.culprit().report(hw::Misuse::kNoReceive,
                            "it had no receive posted for an unreliable message from {}QP "
                            "{:#x}, so a card drops that in silence; post the receive first",
                            source_lid, u64{drops.source_qp});
  }
}

}  // namespace

Inspection* Inspection::current() {
  return latest != nullptr && latest->owner_ == process_identity() ? latest : nullptr;
}

Inspection& Inspection::of_this_process(u64 seed) {
  if (current() == nullptr) latest = new (take_own_memory(sizeof(Inspection))) Inspection(seed);
  return *latest;
}

void Inspection::watch_program() {
  [[maybe_unused]] static const bool watching = [] {
    if (auto* watch = reinterpret_cast<WatchFrees*>(dlsym(RTLD_DEFAULT, kWatchFreesSymbol)))
      watch(on_free);
    return std::atexit(on_exit) == 0;
  }();
}

void Inspection::review_incidents(ContextRecord& context) {
  if (!context.has_news()) return;
  context.incidents = context.attachment.arena().fabric().incidents.load();
  for (auto& [number, record] : context.qps) review(context, record);
}

void Inspection::conclude(ContextRecord& context, bool exiting) {
  Worker& worker = context.attachment.worker_under_lock();
  for (auto& [number, record] : context.qps) {
    for (Send& send : record.sends) {
      if (exiting && std::ranges::any_of(send.pieces, is_on_this_stack)) loans.end(send);
    }
    sends.check_buffers(worker, record, 0);
  }
  sends.release_all(worker);
  review_incidents(context);
}

bool Inspection::is_live(const Work& work) const {
  if (work.queue.shared) return true;
  const QpState state = contexts.at(work.driver)->adapter.qps[work.queue.number].state.load();
  return state == QpState::kRts || state == QpState::kSqDrained ||
         (work.role == Work::Role::kReceive && state != QpState::kError);
}

void Inspection::note_loss(Work& work, const Loss& loss) {
  if (work.role != Work::Role::kReceive) return report_loss(work, loss);
  static_cast<LentReceive&>(work).loss = loss;
  if (work.queue.shared) return;  // Only its completion shows that an SRQ is still in use.
  contexts.at(work.driver)->qps_with_losses.insert(work.queue.number);
  idle = false;
}

void Inspection::report_lost_receives(ContextRecord& context, u32 qp) {
  if (context.qps_with_losses.erase(qp) == 0) return;
  const bool live = context.adapter.qps[qp].state.load() != QpState::kError;
  const auto end = context.receives.lower_bound({{false, qp + 1}, 0});
  for (auto next = context.receives.lower_bound({{false, qp}, 0}); live && next != end; ++next) {
    if (const auto loss = std::exchange(next->second.loss, std::nullopt))
      report_loss(next->second, *loss);
  }
}

void Inspection::give_up() {
  has_given_up_ = true;
  idle = true;
  for (const auto& [driver, context] : contexts) {
    for (const auto& [number, record] : context->qps) {
      record.qp.strict.store(false);
      stall(context->attachment.worker_under_lock(), context->adapter, record.qp);
    }
  }
  constexpr std::string_view kNotice = "uhca: --strict is out of memory, and checks no more\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kNotice.data(), kNotice.size());
}

void Inspection::on_free(u64 address, u64 length, const char* how) noexcept {
  const Range range{address, address + length};
  if (!may_be_of_interest(range) || ProcessLock::held_here()) return;
  const ProcessLock lock;
  Inspection* inspection = current();
  if (inspection == nullptr) return;
  inspection->attempt([&] {
    inspection->take_back(range, [](const Work&) { return true; }, hw::Misuse::kFreedBuffer, how);
  });
}

void Inspection::on_exit() noexcept {
  const ProcessLock lock;
  Inspection* inspection = current();
  if (inspection == nullptr) return;
  for (const auto& [driver, context] : inspection->contexts)
    inspection->attempt([&] { inspection->conclude(*context, true); });
}

}  // namespace uhca::model
