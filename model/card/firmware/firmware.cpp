#include "model/card/firmware/firmware.h"

#include <algorithm>

#include "base/byte_order.h"
#include "hw/layout/hca.h"
#include "hw/layout/key.h"
#include "hw/layout/nic_vport.h"
#include "hw/layout/paging.h"
#include "hw/layout/port.h"
#include "hw/layout/q_counter.h"

namespace uhca::model {
namespace {

using hw::Status;

struct CommandRow {
  hw::Opcode opcode;
  size_t in_bytes;
  size_t out_bytes;
  u8 phases;
  Firmware::Handler Firmware::* handler;
};

template <class In>
constexpr CommandRow row(Firmware::Handler Firmware::* handler, u8 phases = kRunning) {
  // A bare reply needs room for no more than its status and syndrome.
  const size_t out_bytes = std::is_same_v<typename In::Out, hw::MboxOut> ? 8 : In::Out::kBytes;
  // Older drivers, and rdma-core's, send an INIT_HCA that ends before the field for the owner's id.
  const size_t in_bytes = In::kOpcode == hw::Opcode::kInitHca ? hw::MboxIn::kBytes : In::kBytes;
  return {In::kOpcode, in_bytes, out_bytes, phases, handler};
}

constexpr std::array kCommandRows{
    row<hw::EnableHcaIn>(&Firmware::enable_hca, kDisabled),
    row<hw::DisableHcaIn>(&Firmware::disable_hca, kEnabled),
    row<hw::QueryIssiIn>(&Firmware::query_issi, kEnabled | kRunning),
    row<hw::SetIssiIn>(&Firmware::set_issi, kEnabled),
    row<hw::QueryPagesIn>(&Firmware::query_pages, kEnabled | kRunning),
    row<hw::ManagePagesIn>(&Firmware::manage_pages, kEnabled | kRunning),
    row<hw::QueryHcaCapIn>(&Firmware::query_hca_cap, kEnabled | kRunning),
    row<hw::SetHcaCapIn>(&Firmware::set_hca_cap, kEnabled),
    row<hw::InitHcaIn>(&Firmware::init_hca, kEnabled),
    row<hw::TeardownHcaIn>(&Firmware::teardown_hca),
    row<hw::QueryAdapterIn>(&Firmware::query_adapter, kEnabled | kRunning),
    row<hw::AccessRegisterIn>(&Firmware::access_register, kEnabled | kRunning),
    row<hw::NopIn>(&Firmware::accept, kEnabled | kRunning),
    row<hw::SetDriverVersionIn>(&Firmware::accept),
    row<hw::QuerySpecialContextsIn>(&Firmware::query_special_contexts),
    row<hw::QueryLagIn>(&Firmware::accept),  // The ports are never bonded, which reads as zeros.
    row<hw::AllocUarIn>(&Firmware::alloc_uar),
    row<hw::DeallocUarIn>(&Firmware::dealloc_uar),
    row<hw::AllocPdIn>(&Firmware::alloc_pd),
    row<hw::DeallocPdIn>(&Firmware::dealloc_pd),
    row<hw::AllocXrcdIn>(&Firmware::alloc_xrcd),
    row<hw::DeallocXrcdIn>(&Firmware::dealloc_xrcd),
    row<hw::CreateEqIn>(&Firmware::create_eq),
    row<hw::DestroyEqIn>(&Firmware::destroy_eq),
    row<hw::CreateCqIn>(&Firmware::create_cq),
    row<hw::DestroyCqIn>(&Firmware::destroy_cq),
    row<hw::QueryCqIn>(&Firmware::query_cq),
    row<hw::ModifyCqIn>(&Firmware::modify_cq),
    row<hw::CreateMkeyIn>(&Firmware::create_mkey),
    row<hw::DestroyMkeyIn>(&Firmware::destroy_mkey),
    row<hw::QueryMkeyIn>(&Firmware::query_mkey),
    row<hw::PageFaultResumeIn>(&Firmware::page_fault_resume),
    row<hw::AllocMemicIn>(&Firmware::alloc_memic),
    row<hw::DeallocMemicIn>(&Firmware::dealloc_memic),
    row<hw::CreateRmpIn>(&Firmware::create_rmp),
    row<hw::ModifyRmpIn>(&Firmware::modify_rmp),
    row<hw::QueryRmpIn>(&Firmware::query_rmp),
    row<hw::DestroyRmpIn>(&Firmware::destroy_srq),
    row<hw::CreateXrcSrqIn>(&Firmware::create_xrc_srq),
    row<hw::ArmXrcSrqIn>(&Firmware::arm_xrc_srq),
    row<hw::QueryXrcSrqIn>(&Firmware::query_xrc_srq),
    row<hw::DestroyXrcSrqIn>(&Firmware::destroy_srq),
    row<hw::CreateQpIn>(&Firmware::create_qp),
    row<hw::DestroyQpIn>(&Firmware::destroy_qp),
    row<hw::QueryQpIn>(&Firmware::query_qp),
    row<hw::Rst2initQpIn>(&Firmware::modify_qp),
    row<hw::Init2initQpIn>(&Firmware::modify_qp),
    row<hw::Init2rtrQpIn>(&Firmware::modify_qp),
    row<hw::Rtr2rtsQpIn>(&Firmware::modify_qp),
    row<hw::Rts2rtsQpIn>(&Firmware::modify_qp),
    row<hw::Sqerr2rtsQpIn>(&Firmware::modify_qp),
    row<hw::Rts2sqdQpIn>(&Firmware::modify_qp),
    row<hw::Sqd2sqdQpIn>(&Firmware::modify_qp),
    row<hw::Sqd2rtsQpIn>(&Firmware::modify_qp),
    row<hw::Qp2errIn>(&Firmware::stop_qp),
    row<hw::Qp2rstIn>(&Firmware::stop_qp),
    row<hw::CreateDctIn>(&Firmware::create_dct),
    row<hw::DrainDctIn>(&Firmware::drain_dct),
    row<hw::DestroyDctIn>(&Firmware::destroy_dct),
    row<hw::QueryDctIn>(&Firmware::query_dct),
    row<hw::AttachToMcgIn>(&Firmware::attach_to_mcg),
    row<hw::DetachFromMcgIn>(&Firmware::detach_from_mcg),
    row<hw::AllocQCounterIn>(&Firmware::alloc_q_counter),
    row<hw::DeallocQCounterIn>(&Firmware::dealloc_q_counter),
    row<hw::QueryQCounterIn>(&Firmware::query_q_counter),
    row<hw::QueryHcaVportPkeyIn>(&Firmware::query_vport_pkey),
    row<hw::QueryVportCounterIn>(&Firmware::query_vport_counter),
};

constexpr std::array kInfiniBandRows{
    row<hw::MadIfcIn>(&Firmware::mad_ifc),
    row<hw::QueryHcaVportContextIn>(&Firmware::query_vport_context),
    row<hw::ModifyHcaVportContextIn>(&Firmware::modify_vport_context),
    row<hw::QueryHcaVportGidIn>(&Firmware::query_vport_gid),
};

constexpr std::array kEthernetRows{
    row<hw::QueryNicVportContextIn>(&Firmware::query_nic_vport_context),
    row<hw::ModifyNicVportContextIn>(&Firmware::modify_nic_vport_context),
    row<hw::QueryVportStateIn>(&Firmware::query_vport_state),
    row<hw::SetRoceAddressIn>(&Firmware::set_roce_address),
    row<hw::SetL2TableEntryIn>(&Firmware::set_l2_table_entry),
    row<hw::DeleteL2TableEntryIn>(&Firmware::delete_l2_table_entry),
    row<hw::AllocTransportDomainIn>(&Firmware::alloc_transport_domain),
    row<hw::DeallocTransportDomainIn>(&Firmware::dealloc_transport_domain),
    row<hw::CreateTisIn>(&Firmware::create_tis),
    row<hw::ModifyTisIn>(&Firmware::modify_tis),
    row<hw::DestroyTisIn>(&Firmware::destroy_tis),
    row<hw::CreateSqIn>(&Firmware::create_sq),
    row<hw::ModifySqIn>(&Firmware::modify_sq),
    row<hw::QuerySqIn>(&Firmware::query_sq),
    row<hw::DestroySqIn>(&Firmware::destroy_sq),
    row<hw::CreateRqIn>(&Firmware::create_rq),
    row<hw::ModifyRqIn>(&Firmware::modify_rq),
    row<hw::QueryRqIn>(&Firmware::query_rq),
    row<hw::DestroyRqIn>(&Firmware::destroy_rq),
    row<hw::CreateRqtIn>(&Firmware::create_rqt),
    row<hw::ModifyRqtIn>(&Firmware::modify_rqt),
    row<hw::DestroyRqtIn>(&Firmware::destroy_rqt),
    row<hw::CreateTirIn>(&Firmware::create_tir),
    row<hw::ModifyTirIn>(&Firmware::modify_tir),
    row<hw::DestroyTirIn>(&Firmware::destroy_tir),
    row<hw::CreateFlowTableIn>(&Firmware::create_flow_table),
    row<hw::ModifyFlowTableIn>(&Firmware::modify_flow_table),
    row<hw::DestroyFlowTableIn>(&Firmware::destroy_flow_table),
    row<hw::SetFlowTableRootIn>(&Firmware::set_flow_table_root),
    row<hw::CreateFlowGroupIn>(&Firmware::create_flow_group),
    row<hw::DestroyFlowGroupIn>(&Firmware::destroy_flow_group),
    row<hw::SetFteIn>(&Firmware::set_flow_table_entry),
    row<hw::DeleteFteIn>(&Firmware::delete_flow_table_entry),
};

const CommandRow* find_row(std::span<const CommandRow> rows, hw::Opcode opcode) {
  const auto found = std::ranges::find(rows, opcode, &CommandRow::opcode);
  return found == rows.end() ? nullptr : &*found;
}

Checked<const CommandRow*> row_for(hw::Opcode opcode, bool is_ethernet) {
  if (const CommandRow* common = find_row(kCommandRows, opcode)) return common;
  const CommandRow* infiniband = find_row(kInfiniBandRows, opcode);
  const CommandRow* ethernet = find_row(kEthernetRows, opcode);
  if (const CommandRow* own = is_ethernet ? ethernet : infiniband) return own;
  if (infiniband == nullptr && ethernet == nullptr)
    return refuse(Status::kBadOpcode, "no such command");
  return refuse(Status::kBadOpcode, "this is for an {} port",
                is_ethernet ? "InfiniBand" : "Ethernet");
}

// Firmware keeps these objects in the pages that the driver lends it.
bool needs_pages(hw::Opcode opcode) {
  constexpr std::array kCreators{hw::Opcode::kCreateCq, hw::Opcode::kCreateMkey,
                                 hw::Opcode::kCreateQp, hw::Opcode::kCreateRmp,
                                 hw::Opcode::kCreateXrcSrq};
  return std::ranges::find(kCreators, opcode) != kCreators.end();
}

const char* phase_text(Phase phase) {
  if (phase == kDisabled) return "before ENABLE_HCA";
  return phase == kEnabled ? "between ENABLE_HCA and INIT_HCA" : "after INIT_HCA";
}

}  // namespace

Firmware::Firmware(Adapter& adapter, Fabric& network, EventQueues& events, const Quirks& quirks)
    : adapter(adapter),
      network(network),
      events(events),
      quirks(quirks),
      maximum(maximum_capabilities(quirks, adapter.port_count())),
      current(default_capabilities(maximum)) {
  restore_port();
}

bool Firmware::ready_for(ConstBytes in) {
  constexpr u8 kInternalErrorSyndrome = 1;
  const hw::Opcode opcode = hw::opcode_of(in);
  if (quirks.crash_opcode != 0 && raw(opcode) == quirks.crash_opcode) crash(kInternalErrorSyndrome);
  if (crash_syndrome != 0) return false;
  return !needs_pages(opcode) || has_pages_for_another_object(*this);
}

Checked<> Firmware::execute(ConstBytes in, Bytes out) {
  const hw::Opcode opcode = hw::opcode_of(in);
  const CommandRow* command = TRY(row_for(opcode, quirks.ethernet));
  if ((command->phases & phase) == 0) {
    return refuse(Status::kBadSystemState, "not allowed {}", phase_text(phase));
  }
  if (in.size() < command->in_bytes) {
    return refuse(Status::kBadInputLength, "the input has {} bytes of {}", in.size(),
                  command->in_bytes);
  }
  if (out.size() < command->out_bytes) {
    return refuse(Status::kBadOutputLength, "the output has {} bytes of {}", out.size(),
                  command->out_bytes);
  }
  TRY(must_be_zero("uid", hw::MboxIn::Uid::get(in)));
  if (needs_pages(opcode) && std::exchange(pages.denied, false)) {
    return refuse(Status::kLimitExceeded, "the driver has no more pages to lend");
  }
  TRY((this->*command->handler)({in, out}));
  offer_spare_pages(*this);
  return {};
}

void Firmware::destroy_objects() {
  adapter.reset();
  std::exchange(objects, {});  // Assignment would end the used tables before their users.
  events.clear();
}

void Firmware::crash(u8 syndrome) {
  crash_syndrome = syndrome;
  destroy_objects();
}

Checked<u8> valid_port(const Firmware& firmware, u32 port) {
  TRY(in_range("the port", port, 1, firmware.cap<hw::CmdHcaCap::NumPorts>()));
  return port;
}

Checked<> register_size(ConstBytes contents, size_t bytes) {
  if (contents.size() >= bytes) return {};
  return refuse(Status::kBadInputLength, "the register has {} bytes, not {}", bytes,
                contents.size());
}

// UCX asks every card for its default clock, even one that has only the free-running one.
Checked<> check_timestamp_format(hw::Clocks clocks, u32 format) {
  using enum hw::TimestampFormat;
  return in_range("ts_format", format,
                  raw(clocks == hw::Clocks::kRealTime ? kDefault : kFreeRunning),
                  raw(clocks == hw::Clocks::kFreeRunning ? kDefault : kRealTime));
}

Checked<RingPages> RingPages::read(ConstBytes list, u32 log_page_size, u32 page_offset, u64 bytes) {
  RingPages ring;
  if (bytes == 0) return ring;
  TRY(at_most("log_page_size", log_page_size, 19));
  ring.log_page_size_ = log_page_size + 12;
  const u64 page_size = u64{1} << ring.log_page_size_;
  ring.offset_ = page_offset * (page_size / 64);
  const u64 count = align_up(ring.offset_ + bytes, page_size) / page_size;
  if (list.size() < count * sizeof(u64)) {
    return refuse(Status::kBadInputLength, "the queue needs {} pages, and the command lists {}",
                  count, list.size() / sizeof(u64));
  }
  for (u64 i = 0; i < count; ++i) {
    const u64 page = load_be<u64>(&list[i * sizeof(u64)]);
    if (page % page_size != 0) {
      return refuse(Status::kBadParameter, "page {:#x} is not aligned to its size, {:#x}", page,
                    page_size);
    }
    ring.pages_.push_back(page);
  }
  return ring;
}

Checked<Iova> doorbell_record_at(u64 address, u64 alignment) {
  if (address % alignment == 0) return Iova{address};
  return refuse(Status::kBadParameter, "doorbell record {:#x} is not aligned to {} bytes", address,
                alignment);
}

}  // namespace uhca::model
