#pragma once

#include "model/card/adapter/translations.h"

namespace uhca::model {

class SrqTable {
 public:
  SrqTable(Core& core, Translations& translations) : core_(core), translations_(translations) {}

  Result<SrqNumber> create(const SrqConfig& config, const PageList& ring);
  void arm(SrqNumber number, u16 limit);
  // The limit is zero once its event has fired.
  u16 limit(SrqNumber number) { return core_.state.srq(number).limit.load(); }
  void destroy(SrqNumber number);
  void destroy_all();

  // Sends the SRQ's limit event if one is due.
  void review(u32 number);

 private:
  Core& core_;
  Translations& translations_;
  NumberPool numbers_{1, 1 << kLogMaxSrqs};
};

}  // namespace uhca::model
