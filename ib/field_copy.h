// A function that pairs each field of a layout with a member of a structure serves to encode and to
// decode, because it is handed the direction:
//
//   void copy_header(auto& packet, auto copy) { copy(Field<16, 16>{}, packet.dlid); }
//
//   copy_header(packet, ToFields{frame});
//   copy_header(packet, FromFields{frame});
#pragma once

#include "base/field.h"
#include "ib/transport.h"

namespace uhca::ib {

struct ToFields {
  Bytes bytes;

  void operator()(auto field, auto value) const { field.set(bytes, value); }
};

struct FromFields {
  ConstBytes bytes;

  template <class T>
  void operator()(auto field, T& value) const {
    value = static_cast<T>(field.get(bytes));
  }
  void operator()(auto section, Gid& gid) const {
    std::ranges::copy(section.of(bytes), gid.begin());
  }
};

}  // namespace uhca::ib
