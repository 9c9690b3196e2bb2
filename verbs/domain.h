// Protection domains and XRC domains.
#pragma once

#include <fcntl.h>

#include "verbs/context.h"

namespace uhca::verbs {

class Pd : public Usable {
 public:
  static Result<std::unique_ptr<Pd>> create(Context& context);
  Result<> destroy();

  Context& context() const { return context_; }
  u32 number() const { return object_.number(); }

 private:
  Pd(Context& context, FirmwareObject object) : context_(context), object_(std::move(object)) {}

  Context& context_;
  FirmwareObject object_;
};

class Xrcd : public Usable {
 public:
  static Result<std::unique_ptr<Xrcd>> open(Context& context, const XrcdRequest& request);
  Result<> destroy();

  u32 number() const { return object_.number(); }

 private:
  explicit Xrcd(FirmwareObject object) : object_(std::move(object)) {}

  FirmwareObject object_;
};

}  // namespace uhca::verbs
