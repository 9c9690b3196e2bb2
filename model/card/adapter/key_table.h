// Memory keys, and the two things that change them: UMR WQEs and sends with invalidate.
#pragma once

#include "model/card/adapter/translations.h"
#include "model/transport/rings/send_queue.h"

namespace uhca::model {

class KeyTable {
 public:
  KeyTable(Core& core, Translations& translations) : core_(core), translations_(translations) {}

  // `translation` is the command's list of pages or indirect entries, as sent. Returns the index.
  Result<u32> create(const KeyConfig& config, ConstBytes translation);
  KeyConfig query(u32 index) { return core_.state.keys[index].config; }  // UMRs change it.
  ConstBytes list(u32 index);  // It is empty if the key has none yet.
  void destroy(u32 index);
  void destroy_all();

  Result<> execute_umr(const Qp& qp, Wqe wqe);
  Step invalidate(const Qp& qp, u32 key);

 private:
  struct Umr;

  Result<> check_umr(const Qp& qp, const Umr& umr, const KeyConfig& current) const;
  Result<std::vector<u8>> read_entries(const Qp& qp, const Umr& umr, Wqe wqe);
  Result<> check_window(const Qp& qp, const KeyConfig& window, ConstBytes entries);
  void suspend(Key& key);

  Core& core_;
  Translations& translations_;
  NumberPool indices_{(kDumpFillKey >> 8) + 1, 1 << kLogMaxKeys};
};

}  // namespace uhca::model
