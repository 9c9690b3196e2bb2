// Ownership. An object's destroy() may refuse, and the object then works as before; its destructor
// destroys it if that has not happened yet.
#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "hw/command.h"
#include "verbs/host.h"

namespace uhca::verbs {

// The owner of an object that firmware knows by a number.
class FirmwareObject {
 public:
  // `Number` is the field of the command `In` that names the object to destroy.
  template <class In, class Number>
  static FirmwareObject own(Host& host, u32 number) {
    return {host, number, [](Host& channel, u32 which) -> Result<> {
              TRY(hw::Command<In>().template set<Number>(which).run(channel));
              return {};
            }};
  }

  FirmwareObject() = default;
  FirmwareObject(FirmwareObject&& other) noexcept { *this = std::move(other); }
  FirmwareObject& operator=(FirmwareObject&& other) noexcept {
    std::swap(host_, other.host_);
    std::swap(number_, other.number_);
    std::swap(destroy_, other.destroy_);
    return *this;
  }
  ~FirmwareObject() { (void)destroy(); }

  u32 number() const { return number_; }
  explicit operator bool() const { return host_ != nullptr; }

  // A dead device holds nothing, so a program can always let go of it.
  Result<> destroy() {
    if (host_ == nullptr) return {};
    Result<> destroyed = destroy_(*host_, number_);
    if (!destroyed && !host_->failed()) return destroyed;
    host_ = nullptr;
    return {};
  }

 private:
  using Destroy = Result<> (*)(Host&, u32);
  FirmwareObject(Host& host, u32 number, Destroy destroy)
      : host_(&host), number_(number), destroy_(destroy) {}

  Host* host_ = nullptr;
  u32 number_ = 0;
  Destroy destroy_ = nullptr;
};

// An object that others depend on.
class Usable {
 public:
  Result<> check_unused(std::string_view users) const {
    if (const u32 count = users_; count != 0) {
      return fail(EBUSY, "it is still in use by {} ({} left); destroy those first", users, count);
    }
    return {};
  }

 private:
  template <class T>
  friend class Use;
  std::atomic<u32> users_{0};
};

// A pointer that keeps its target from being destroyed. May be null.
template <class T>
class Use {
 public:
  Use() = default;
  explicit Use(T* target) : target_(target) {
    if (target_ != nullptr) ++target_->users_;
  }
  Use(Use&& other) noexcept : target_(std::exchange(other.target_, nullptr)) {}
  Use& operator=(Use&& other) noexcept {
    std::swap(target_, other.target_);
    return *this;
  }
  ~Use() {
    if (target_ != nullptr) --target_->users_;
  }

  T* get() const { return target_; }
  T* operator->() const { return target_; }
  explicit operator bool() const { return target_ != nullptr; }

 private:
  T* target_ = nullptr;
};

}  // namespace uhca::verbs
