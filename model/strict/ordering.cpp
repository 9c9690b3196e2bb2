#include "model/strict/ordering.h"

namespace uhca::model {
namespace {

hw::Deed post_of_earlier(const Work& earlier) {
  return {"the earlier one posted", earlier.post.site};
}

void check_source(const Loans& loans, const SendRecord& record, const Send& send) {
  const auto is_ours = [&](const Work& work) {
    return work.driver == send.driver && work.queue == send.queue;
  };
  for (const Work::Piece& piece : send.pieces) {
    const Work* fetch = loans.find_result(piece.memory, [&](const Work& work) {
      return !is_ours(work) || work.ordinal >= record.last_fence;
    });
    if (fetch == nullptr) continue;
    return send.report(hw::Misuse::kMissingFence, send.post, post_of_earlier(*fetch),
                       "a {} sends the result of an earlier {} (QP {:#x} wr_id {}), which may not "
                       "have arrived; {}",
                       send.name, fetch->name, fetch->queue.number, fetch->wr_id.value_or(0),
                       is_ours(*fetch)
                           ? "post it with IBV_SEND_FENCE, or poll that one's completion first"
                           : "poll that one's completion first, as a fence holds only within a QP");
  }
}

void check_target(const SendRecord& record, const Send& send, Range target, u32 rkey) {
  const Work* read =
      record.remote_reads.find(target, WorkIndex::Among::kNewest, [&](const Work& work) {
        return work.ordinal >= record.last_fence && static_cast<const Send&>(work).rkey == rkey;
      });
  if (read == nullptr) return;
  send.report(hw::Misuse::kMissingFence, send.post, post_of_earlier(*read),
              "a {} changes the remote bytes of an earlier READ (wr_id {}), which may return the "
              "new ones; post it with IBV_SEND_FENCE, or poll that one's completion first",
              send.name, read->wr_id.value_or(0));
}

}  // namespace

void check_and_note_order(const Loans& loans, SendRecord& record, Send& send,
                          const Request& request, bool fenced) {
  if (fenced) {
    record.last_fence = send.ordinal;
    record.unfenced_fetches = 0;
  }
  if (send.role == Work::Role::kResult) {
    ++record.unfenced_fetches;
  } else {
    check_source(loans, record, send);
  }
  if (request.operation == Operation::kSend) return;
  const Range remote{request.address, request.address + request.message_length};
  if (request.operation != Operation::kRead)
    return check_target(record, send, remote, request.rkey);
  send.remote = remote;
  send.rkey = request.rkey;
  record.remote_reads.add(remote, send);
}

void forget_order(SendRecord& record, Send& send) {
  if (send.role != Work::Role::kResult) return;
  if (send.ordinal >= record.last_fence) --record.unfenced_fetches;
  record.remote_reads.remove(send.remote, send);
}

void check_inline_order(const Loans& loans, Culprit culprit, Range data) {
  const Work* fetch = loans.find_result(data, [](const Work&) { return true; });
  if (fetch == nullptr) return;
  culprit.post = {"posted", culprit.driver->call_site()};
  culprit.report(
      hw::Misuse::kMissingFence, culprit.post, post_of_earlier(*fetch),
      "its inline data is the result of an earlier {} (QP {:#x} wr_id {}), which may not "
      "have arrived; poll that one's completion first, as a post copies inline data at "
      "once, fence or no fence",
      fetch->name, fetch->queue.number, fetch->wr_id.value_or(0));
}

}  // namespace uhca::model
