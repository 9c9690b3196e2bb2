// One adapter's transport hardware, as its firmware controls it. Daemon only.
#pragma once

#include <optional>

#include "base/result.h"
#include "model/transport/privileged/listener.h"

namespace uhca::model {

// The memory of a virtual machine, which only the daemon can reach and whose mappings may change
// without notice.
class GuestMemory {
 public:
  virtual ~GuestMemory() = default;

  // The bytes from `iova` to the end of its page or further; empty if the IOMMU refuses.
  virtual Bytes translate(Iova iova, bool write) = 0;
};

// Firmware checks each command against its own records first. These calls fail only when a table is
// full (ENOMEM) or a ring or doorbell record is not mapped (EFAULT). Once a call that takes away
// access has returned, no process touches the memory concerned, even one that was stopped midway.
class Adapter {
 public:
  virtual ~Adapter() = default;

  virtual NodeId node() const = 0;
  virtual void set_listener(AdapterListener* listener) = 0;
  virtual void use_guest_memory(GuestMemory* memory) = 0;  // nullptr goes back to processes
  virtual void reset() = 0;                                // destroys every object

  // While set, a doorbell only takes note, and the daemon does the work afterwards.
  virtual void defer_doorbells(bool defer) = 0;

  virtual bool dma_read(Iova from, Bytes to) = 0;
  virtual bool dma_write(Iova to, ConstBytes from) = 0;

  // A send or CQ doorbell that arrives through the BAR. `stored` holds the bytes of the store.
  virtual void uar_write(u32 uar, u32 offset, u64 stored) = 0;
  virtual u64 clock() const = 0;
  virtual Bytes device_memory() = 0;

  virtual Result<CqNumber> create_cq(const CqConfig& config, const PageList& ring) = 0;
  // Ends the old ring with a resize CQE. EINVAL if the new one cannot hold the unpolled entries.
  virtual Result<> resize_cq(CqNumber cq, const CqConfig& config, const PageList& ring) = 0;
  virtual void moderate_cq(CqNumber cq, CqModeration moderation) = 0;
  virtual u32 cq_producer_counter(CqNumber cq) = 0;
  virtual void destroy_cq(CqNumber cq) = 0;

  virtual Result<SrqNumber> create_srq(const SrqConfig& config, const PageList& ring) = 0;
  virtual void arm_srq(SrqNumber srq, u16 limit) = 0;
  virtual u16 srq_limit(SrqNumber srq) = 0;  // zero once the event has fired
  virtual void destroy_srq(SrqNumber srq) = 0;

  // QP0 and QP1 have ordinary numbers, and become a port's special QPs by their service in INIT.
  virtual Result<QpNumber> create_qp(const QpConfig& config, const PageList& ring) = 0;
  // For the fields of the configuration that RESET to INIT sets again. The ring stays.
  virtual void reconfigure_qp(QpNumber qp, const QpConfig& config) = 0;
  // False if an error moved the QP out of `from` first. To RESET and to ERROR always succeed.
  virtual bool modify_qp(QpNumber qp, QpState from, QpState to, const QpAttributes& attributes) = 0;
  virtual QpStatus query_qp(QpNumber qp) = 0;
  virtual void destroy_qp(QpNumber qp) = 0;

  virtual void attach_multicast(QpNumber qp, const Gid& group) = 0;
  virtual void detach_multicast(QpNumber qp, const Gid& group) = 0;

  // `translation` is the command's list of pages or indirect entries, as sent. Returns the index.
  virtual Result<u32> create_key(const KeyConfig& config, ConstBytes translation) = 0;
  virtual KeyConfig query_key(u32 index) = 0;  // UMR WQEs change it
  virtual void destroy_key(u32 index) = 0;
};

}  // namespace uhca::model
