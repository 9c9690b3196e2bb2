// Follows the requests of a process's strict send queues, from their posts to their completions.
#pragma once

#include "model/strict/loans.h"
#include "model/strict/pacer.h"
#include "model/transport/send_wqe.h"

namespace uhca::model {

class Sends {
 public:
  Sends(Loans& loans, Liberties liberties) : loans_(loans), liberties_(liberties) {}

  // `send` has its culprit and its counters.
  void post(Worker& worker, SendRecord& record, Send&& send);
  void count_poll(Worker& worker);
  bool is_idle() const { return unchecked_.empty() && pacer_.is_idle(); }

  // The program has polled the completion of the WQE at `counter`.
  void complete(Worker& worker, SendRecord& record, u16 counter, u64 wr_id);
  // It has polled a message from the peer, which tells it that what had been sent has arrived.
  void hear_answer(Worker& worker, SendRecord& record);

  // A card is done with a request long before a verb that calls the kernel returns.
  void release_all(Worker& worker) { pacer_.release_all(worker); }
  // Checks the buffers of the requests with these ordinals.
  void check_buffers(Worker& worker, SendRecord& record, u64 first, u64 end = ~u64{0});
  // The record's QP has been reset or destroyed.
  void forget(SendRecord& record);

 private:
  void lend(Worker& worker, SendRecord& record, Send& send, const Buffer& data);
  void digest_result(Worker& worker, SendRecord& record, Send& send);
  bool may_be_late(Worker& worker, SendRecord& record, Send& send, const Request& request);
  void retire_oldest(SendRecord& record);

  Loans& loans_;
  Liberties liberties_;
  Pacer pacer_;
  OwnSet<SendRecord*> unchecked_;  // These have had a post since the last poll.
};

// Adds the memory that an SGE names to a request's pieces.
void add_piece(Work& work, u32 lkey, u64 address, u32 length);
void report_unmapped_region(const Work& work);

}  // namespace uhca::model
