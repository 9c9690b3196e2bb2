// The pacer holds back a process's requests and completions for as many polls as their liberties
// say. It does so through each QP's Allowance, and then runs the engine as a doorbell would.
#pragma once

#include "model/strict/send_record.h"

namespace uhca::model {

class Pacer {
 public:
  // The requests that are held back will bring this much about.
  struct Backlog {
    u64 receives = 0;
    u64 completions = 0;  // These are the senders'.
  };

  u64 polls() const { return polls_; }
  const Backlog& backlog() const { return backlog_; }
  bool is_idle() const { return holding_.empty(); }

  // Takes charge of the record's newest request.
  void add(Worker& worker, SendRecord& record);
  void count_poll(Worker& worker);
  void release(Worker& worker, SendRecord& record) { advance(worker, record, kNever); }
  void release_all(Worker& worker);

  // The caller is about to forget the record's requests before `end`.
  void pass(SendRecord& record, u64 end);
  // The record has no requests left, and its QP has been reset or destroyed.
  void forget(SendRecord& record);

 private:
  static constexpr u64 kNever = ~u64{0};

  void advance(Worker& worker, SendRecord& record, u64 polls);
  Allowance allow(SendRecord& record, u64 polls);

  u64 polls_ = 0;
  Backlog backlog_;
  OwnMap<u64, SendRecord*> holding_;  // The key is the record's ordinal.
};

}  // namespace uhca::model
