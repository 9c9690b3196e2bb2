// Sends a sweep's requests, a window of them at a time, and checks that each answer is to its
// question.
#pragma once

#include <deque>

#include "mad/port/agent.h"
#include "mad/sweep/survey.h"

namespace uhca::mad::health {

struct Request {
  ib::MadBuffer mad{};
  Lid lid{};  // A directed SMP needs none.
  // It gets a response of a whole MAD, whatever its status, or no bytes if none came in time.
  std::function<void(ConstBytes response)> done;
  // A request whose turn comes when this has turned false is dropped, and `done` is not called.
  std::function<bool()> wanted;
};

class Requester {
 public:
  // `idle` is called when no request is left, or with the error if the port can send none.
  static Result<std::unique_ptr<Requester>> create(Port& port, const Options& options,
                                                   std::function<void(Result<>)> idle);

  void send(Request request);
  u64 sent() const { return sent_; }
  // Requests by LID then bear this entry of the local port's P_Key table.
  void use_pkey(u16 index) { pkey_index_ = index; }

  // These two return a request that has its header, its key and, for an SMP, its route.
  Request smp(const Route& route, u8 method, u16 attribute, u32 modifier = 0) const;
  Request general(Lid lid, u8 management_class, u8 method, u16 attribute) const;

 private:
  Requester(const Options& options, std::function<void(Result<>)> idle)
      : options_(options), idle_(std::move(idle)) {}
  void fill_window();
  void complete(const Request& request, const Result<Message>& outcome);

  Options options_;
  std::function<void(Result<>)> idle_;
  std::unique_ptr<Agent> smi_;
  std::unique_ptr<Agent> gsi_;
  std::deque<Request> waiting_;
  u16 pkey_index_ = 0;
  u32 in_flight_ = 0;
  u64 sent_ = 0;
};

// Says whether a response came, and has no error in its status.
inline bool succeeded(ConstBytes response) {
  return !response.empty() && (ib::MadHeader::Status::get(response) & 0x7fff) == 0;
}

// Returns a field of text, which ends at its first zero byte.
inline std::string text_in(ConstBytes field) {
  return {field.begin(), std::ranges::find(field, 0)};
}

}  // namespace uhca::mad::health
