// The state that firmware's commands work on, and the commands.
#pragma once

#include <set>

#include "hw/layout/caps.h"
#include "hw/layout/mailbox.h"
#include "model/card/firmware/event_queues.h"
#include "model/card/firmware/quirks.h"

namespace uhca::model {

// This says how far bring-up has come. Firmware allows each command in some of the phases.
enum Phase : u8 { kDisabled = 1, kEnabled = 2, kRunning = 4 };

struct CapabilitySet {
  Context<hw::CmdHcaCap> general{};
  Context<hw::CmdHcaCap> atomic{};
  Context<hw::CmdHcaCap> roce{};
  Context<hw::CmdHcaCap> paging{};
  Context<hw::CmdHcaCap> device_memory{};
  Context<hw::PerProtocolNetworkingOffloadCaps> offloads{};
  Context<hw::FlowTableNicCap> flow_table{};
  Context<hw::CmdHcaCap> eswitch{};  // It has only its table of MACs, so these are all zero.
};

inline constexpr u32 kBootPages = 6;
inline constexpr u32 kInitPages = 70;  // The driver needs more than one mailbox to list so many.

// This is the least MTU of IPv4, with a frame's overhead.
inline constexpr u32 kLeastFrameLimit = 68 + kFrameOverheadBytes;

struct PageAccount {
  std::set<u64> held;
  u32 for_objects = 0;     // Firmware has asked for this many since INIT_HCA.
  bool requested = false;  // A page request event awaits the driver's answer.
  bool denied = false;     // The driver has answered that it has no pages to give.
  bool refused = false;    // A fickle card has refused the last lot.
  bool busy = false;       // Firmware has yet to finish with the pages of what it has torn down.
};

// One command. Both buffers hold at least their layout's fixed part, and `out` starts as zeros.
struct Exchange {
  ConstBytes in;
  Bytes out;

  u32 object() const { return hw::ObjectNumber::get(in); }
  // Replies with the number of the object that the command has made.
  Checked<> made(auto number) const {
    hw::ObjectNumber::set(out, number);
    return {};
  }
};

struct Firmware {
  Firmware(Adapter& adapter, Fabric& network, EventQueues& events, const Quirks& quirks);

  // Returns false while the command must wait for pages from the driver, and after a crash.
  bool ready_for(ConstBytes in);
  Checked<> execute(ConstBytes in, Bytes out);
  void destroy_objects();
  void crash(u8 syndrome);
  // Gives an Ethernet port the settings that it has before a driver makes its own.
  void restore_port();

  PortId ethernet_port() const { return adapter.function().port(1); }
  NicSettings& nic() { return adapter.nic().settings(); }

  template <class Capability>
  u32 cap() const {
    return Capability::get(current.general);
  }

  // Each of these serves the command of its name.
  using Handler = Checked<>(Exchange);
  Handler enable_hca, disable_hca, query_issi, set_issi, init_hca, teardown_hca, query_adapter,
      query_special_contexts, accept, alloc_uar, dealloc_uar, alloc_pd, dealloc_pd, alloc_xrcd,
      dealloc_xrcd;
  Handler query_pages, manage_pages;
  Handler query_hca_cap, set_hca_cap;
  Handler create_eq, destroy_eq, create_cq, destroy_cq, query_cq, modify_cq;
  Handler create_mkey, destroy_mkey, query_mkey, page_fault_resume, alloc_memic, dealloc_memic;
  Handler create_rmp, modify_rmp, query_rmp, create_xrc_srq, arm_xrc_srq, query_xrc_srq,
      destroy_srq;
  Handler create_qp, destroy_qp, query_qp, attach_to_mcg, detach_from_mcg;
  Handler modify_qp, stop_qp;
  Handler create_dct, drain_dct, destroy_dct, query_dct;
  Handler alloc_q_counter, dealloc_q_counter, query_q_counter;
  Handler mad_ifc, query_vport_context, modify_vport_context, query_vport_gid, query_vport_pkey,
      query_vport_counter, access_register;
  Handler query_nic_vport_context, modify_nic_vport_context, query_vport_state, set_roce_address,
      set_l2_table_entry, delete_l2_table_entry;
  Handler alloc_transport_domain, dealloc_transport_domain, create_tis, modify_tis, destroy_tis,
      create_sq, modify_sq, query_sq, destroy_sq, create_rq, modify_rq, query_rq, destroy_rq;
  Handler create_rqt, modify_rqt, destroy_rqt, create_tir, modify_tir, destroy_tir;
  Handler create_flow_table, modify_flow_table, destroy_flow_table, set_flow_table_root,
      create_flow_group, destroy_flow_group, set_flow_table_entry, delete_flow_table_entry;

  Adapter& adapter;
  Fabric& network;
  EventQueues& events;
  const Quirks& quirks;
  Phase phase = kDisabled;
  u32 issi = 0;
  u8 crash_syndrome = 0;
  CapabilitySet maximum;
  CapabilitySet current;
  PageAccount pages;
  Objects objects;
};

CapabilitySet maximum_capabilities(const Quirks& quirks, u8 port_count);
CapabilitySet default_capabilities(const CapabilitySet& maximum);

Checked<> require_pages(const Firmware& firmware, size_t wanted);
bool has_pages_for_another_object(Firmware& firmware);
void offer_spare_pages(Firmware& firmware);

Checked<u8> valid_port(const Firmware& firmware, u32 port);
Checked<> register_size(ConstBytes contents, size_t bytes);
Checked<> check_timestamp_format(hw::Clocks clocks, u32 format);
Checked<SrqRecord*> find_srq(Firmware& firmware, u32 number, bool xrc);

// A queue's memory, from the list of pages that ends a command.
class RingPages {
 public:
  // The page size counts from 4 KiB, and the offset is in 64ths of a page.
  static Checked<RingPages> read(ConstBytes list, u32 log_page_size, u32 page_offset, u64 bytes);

  PageList list() const { return {pages_, log_page_size_, offset_}; }

 private:
  std::vector<u64> pages_;
  u8 log_page_size_ = 12;
  u32 offset_ = 0;
};

Checked<Iova> doorbell_record_at(u64 address, u64 alignment);

template <class... Fields>
void copy_fields(Bytes to, ConstBytes from) {
  (Fields::set(to, Fields::get(from)), ...);
}

}  // namespace uhca::model
