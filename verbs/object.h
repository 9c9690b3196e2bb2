// Ownership. An object's destroy() may refuse, and the object then works as before; its destructor
// destroys it if that has not happened yet.
#pragma once

#include <atomic>

#include "base/use.h"
#include "hw/command.h"
#include "verbs/host.h"

namespace uhca::verbs {

// The owner of an object that firmware knows by a number.
class FirmwareObject {
 public:
  // The command `In` destroys the object.
  template <class In>
  static FirmwareObject own(Host& host, u32 number) {
    const auto command = [](Host& channel, u32 which) {
      return hw::Command<In>().about(which).run(channel);
    };
    FirmwareObject object;
    object.host_ = {&host, {number, command}};
    return object;
  }

  // Owns the object that `command` makes.
  template <class In>
  static Result<FirmwareObject> create(Host& host, const auto& command) {
    return own<In>(host, hw::ObjectNumber::get(TRY(command.run(host))));
  }

  u32 number() const { return host_.get_deleter().number; }
  explicit operator bool() const { return host_ != nullptr; }

  // A dead device holds nothing, so a program can always let go of it.
  Result<> destroy() {
    if (host_ == nullptr) return {};
    const Result<hw::Reply> reply = host_.get_deleter().command(*host_, number());
    if (!host_->failed()) TRY(reply);
    (void)host_.release();
    return {};
  }

 private:
  struct Destroy {
    u32 number;
    Result<hw::Reply> (*command)(Host&, u32);
    void operator()(Host* host) const { (void)command(*host, number); }
  };

  std::unique_ptr<Host, Destroy> host_;
};

using uhca::Use;

// An object that others depend on, each through a Use.
struct Usable {
  Result<> check_unused(std::string_view kinds) const {
    if (const u32 count = users; count != 0) {
      return fail(EBUSY, "it is still in use by {} ({} left); destroy those first", kinds, count);
    }
    return {};
  }

  std::atomic<u32> users{0};
};

}  // namespace uhca::verbs
