// Firmware's records of the objects that a driver has made, and of which ones need which.
#pragma once

#include <array>
#include <map>
#include <set>
#include <unordered_map>
#include <vector>

#include "base/use.h"
#include "hw/layout/cq.h"
#include "hw/layout/dct.h"
#include "hw/layout/qp.h"
#include "hw/layout/raw_queues.h"
#include "hw/layout/srq.h"
#include "model/card/firmware/refusal.h"
#include "model/card/nic/steering.h"
#include "model/shared/config.h"

namespace uhca::model {

struct FirmwareObject {
  u32 users = 0;
};

// A record holds one of these for each object that must not be destroyed before it.
using Use = uhca::Use<FirmwareObject>;

template <class Record>
class ObjectTable {
 public:
  explicit ObjectTable(const char* noun) : noun_(noun) {}

  Record* lookup(u32 number) {
    const auto found = records_.find(number);
    return found == records_.end() ? nullptr : &found->second;
  }

  Checked<Record*> find(u32 number) {
    if (Record* record = lookup(number)) return record;
    return refuse(hw::Status::kBadResource, "there is no {} {:#x}", noun_, number);
  }

  Checked<Use> use(u32 number) { return Use(TRY(find(number))); }

  Checked<> has_room(u64 limit) const {
    if (records_.size() < limit) return {};
    return refuse(hw::Status::kLimitExceeded, "all {} {}s are in use", limit, noun_);
  }

  void add(u32 number, Record record) { records_.emplace(number, std::move(record)); }

  // Adds an object that firmware numbers itself, with the lowest free number below `end`.
  Checked<u32> add_numbered(u32 first, u32 end, Record record = {}) {
    TRY(has_room(end - first));
    const u32 number =
        gaps_.empty() ? first + records_.size() : gaps_.extract(gaps_.begin()).value();
    add(number, std::move(record));
    return number;
  }

  Checked<> remove(u32 number) {
    if (const u32 users = TRY(find(number))->users; users != 0) {
      return refuse(hw::Status::kBadResourceState, "{} {:#x} is in use by {} other object(s)",
                    noun_, number, users);
    }
    records_.erase(number);
    return {};
  }

  Checked<> remove_numbered(u32 number) {
    TRY(remove(number));
    gaps_.insert(number);
    return {};
  }

  size_t size() const { return records_.size(); }
  auto begin() { return records_.begin(); }
  auto end() { return records_.end(); }

 private:
  const char* noun_;
  std::unordered_map<u32, Record> records_;
  std::set<u32> gaps_;
};

template <class Layout>
using Context = std::array<u8, Layout::kBytes>;

struct CqRecord : FirmwareObject {
  Context<hw::Cqc> context{};
  Use eq;
};

struct SrqRecord : FirmwareObject {
  SrqConfig config;
  std::vector<u8> context;  // This is an Rmpc or an XrcSrqc.
  std::array<Use, 3> needs;
};

struct QpRecord : FirmwareObject {
  QpConfig config;
  Context<hw::Qpc> context{};  // Each transition merges its fields in.
  Use pd;
  std::array<Use, 3> needs;
};

struct DctRecord : FirmwareObject {
  Context<hw::Dctc> context{};
  std::array<Use, 3> needs;
};

struct KeyRecord : FirmwareObject {
  bool umr_enabled = false;
  Use pd;
  Use memory;
};

struct MemoryRecord : FirmwareObject {
  u64 size = 0;
};

struct TisRecord : FirmwareObject {
  u32 domain_number = 0;
  Use domain;
};

// This is an SQ or an RQ. Its context has the state that the driver last asked for.
struct RawQueueRecord : FirmwareObject {
  Context<hw::Sqc> context{};
  Use pd;
  Use cq;
  Use tis;
};

struct RqtRecord : FirmwareObject {
  u32 most = 0;
  std::vector<Use> rqs;
};

struct TirRecord : FirmwareObject {
  Use domain;
  Use target;
};

struct FlowGroupRecord : FirmwareObject {
  u32 first = 0;  // The group has the entries from this index
  u32 last = 0;   // through this one.
  FlowHeaders mask{};
};

struct FlowTableRecord : FirmwareObject {
  u32 level = 0;
  u32 log_size = 0;
  ObjectTable<FlowGroupRecord> groups{"flow group"};
};

// Each table comes after those whose objects it uses, so the destructor ends the users first.
struct Objects {
  ObjectTable<FirmwareObject> uars{"UAR"};
  ObjectTable<FirmwareObject> pds{"PD"};
  ObjectTable<FirmwareObject> xrcds{"XRC domain"};
  ObjectTable<FirmwareObject> counter_sets{"counter set"};
  std::map<u64, MemoryRecord> device_memory;  // The key is the address in the BAR.
  ObjectTable<KeyRecord> keys{"memory key"};
  ObjectTable<CqRecord> cqs{"CQ"};
  ObjectTable<SrqRecord> srqs{"SRQ"};
  ObjectTable<QpRecord> qps{"QP"};
  ObjectTable<DctRecord> dcts{"DC target"};
  std::map<Gid, std::map<u32, Use>> groups;  // Each multicast group has these QPs.
  ObjectTable<FirmwareObject> transport_domains{"transport domain"};
  ObjectTable<TisRecord> tises{"TIS"};
  ObjectTable<RawQueueRecord> sqs{"SQ"};
  ObjectTable<RawQueueRecord> rqs{"RQ"};
  ObjectTable<RqtRecord> rqts{"RQT"};
  ObjectTable<TirRecord> tirs{"TIR"};
  ObjectTable<FlowTableRecord> flow_tables{"flow table"};

  size_t count() const { return keys.size() + cqs.size() + srqs.size() + qps.size(); }
};

}  // namespace uhca::model
