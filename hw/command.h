// Building and running one firmware command.
//
//   Command<CreateCqIn> create(ring.pages().list_bytes());
//   Cqc::LogCqSize::set(create.section<CreateCqIn::CqContext>(), 10);
//   ring.pages().write(create.tail());
//   const u32 cqn = CreateCqOut::Cqn::get(TRY(create.run(channel)));
//
//   TRY(Command<DestroyCqIn>().about(cqn).perform(channel));
#pragma once

#include <vector>

#include "hw/command_channel.h"
#include "hw/layout/mailbox.h"

namespace uhca::hw {

using Reply = std::vector<u8>;

template <class In>
class Command {
 public:
  // The tail follows the fixed part: a list of pages, or a register's contents.
  explicit Command(size_t tail_bytes = 0) : bytes_(In::kBytes + tail_bytes) {
    MboxIn::Opcode::set(bytes_, In::kOpcode);
  }

  template <class F>
  Command& set(const auto& value) {
    F::set(bytes_, value);
    return *this;
  }

  Command& about(auto number) { return set<ObjectNumber>(number); }

  template <class S>
  Bytes section() {
    return S::of(bytes_);
  }

  Bytes bytes() { return bytes_; }
  Bytes tail() { return bytes().subspan(In::kBytes); }

  Result<Reply> run(CommandChannel& channel, size_t reply_tail_bytes = 0) const {
    Reply reply(In::Out::kBytes + reply_tail_bytes);
    TRY(channel.execute(bytes_, reply));
    return reply;
  }

  // Runs a command whose reply has nothing to read.
  Result<> perform(CommandChannel& channel) const {
    TRY(run(channel));
    return {};
  }

 private:
  std::vector<u8> bytes_;
};

}  // namespace uhca::hw
