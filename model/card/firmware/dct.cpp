// Targets of the dynamically connected transport.
#include "hw/layout/dct.h"

#include "model/card/firmware/firmware.h"

namespace uhca::model {
namespace {

using hw::Dctc;

Checked<QpAttributes> read_target_attributes(Firmware& firmware, ConstBytes context) {
  const bool is_roce = firmware.quirks.ethernet;
  TRY(at_most("pkey_index", Dctc::PkeyIndex::get(context), is_roce ? 0 : kHostPkeys - 1));
  TRY(at_most("my_addr_index", Dctc::MyAddrIndex::get(context),
              (is_roce ? kRoceAddresses : kHostGids) - 1));
  TRY(in_range("mtu", Dctc::Mtu::get(context), 1, 5));
  if (Dctc::Rae::get(context) != 0) {
    TRY(in_range("atomic_mode", Dctc::AtomicMode::get(context), hw::kAtomicModeStandard,
                 hw::kAtomicMode8Bytes));
  }
  if (const u32 set = Dctc::CounterSetId::get(context); set != 0)
    TRY(firmware.objects.counter_sets.find(set));

  QpAttributes attributes;
  attributes.port = TRY(valid_port(firmware, Dctc::Port::get(context)));
  attributes.pkey_index = Dctc::PkeyIndex::get(context);
  attributes.mtu = Dctc::Mtu::get(context);
  attributes.remote_read = Dctc::Rre::get(context) != 0;
  attributes.remote_write = Dctc::Rwe::get(context) != 0;
  attributes.remote_atomic = Dctc::Rae::get(context) != 0;
  attributes.min_rnr_timer = Dctc::MinRnrNak::get(context);
  attributes.log_responder_depth = firmware.cap<hw::CmdHcaCap::LogMaxRaResDc>();
  attributes.counter_set = Dctc::CounterSetId::get(context);
  attributes.path.sl = Dctc::EthPrio::get(context);
  attributes.path.gid_index = Dctc::MyAddrIndex::get(context);
  attributes.path.traffic_class = Dctc::Tclass::get(context);
  attributes.path.hop_limit = Dctc::HopLimit::get(context);
  attributes.path.flow_label = Dctc::FlowLabel::get(context);
  return attributes;
}

}  // namespace

Checked<> Firmware::create_dct(Exchange command) {
  TRY(must_be("the capability dct", cap<hw::CmdHcaCap::Dct>(), 1));
  const ConstBytes context = hw::CreateDctIn::DctContextEntry::of(command.in);
  // A payload of 32 bytes would cover the part of the CQE that names the initiator.
  if (Dctc::CsRes::get(context) != 0)
    TRY(must_be("cs_res", Dctc::CsRes::get(context), hw::kScatterResponse64));
  const QpConfig config{.service = Service::kDct,
                        .receive_source = ReceiveSource::kSrq,
                        .has_send_queue = false,
                        .pd = Dctc::Pd::get(context),
                        .user_index = Dctc::UserIndex::get(context),
                        .receive_cq = CqNumber{Dctc::Cqn::get(context)},
                        .srq = SrqNumber{Dctc::SrqnXrqn::get(context)}};
  const QpAttributes attributes = TRY(read_target_attributes(*this, context));

  DctRecord record;
  std::ranges::copy(context, record.context.begin());
  Dctc::State::set(record.context, hw::DctState::kActive);
  record.needs[0] = TRY(objects.pds.use(config.pd));
  record.needs[1] = TRY(objects.cqs.use(raw(config.receive_cq)));
  record.needs[2] = Use(TRY(find_srq(*this, raw(config.srq), false)));
  const QpNumber number = TRY(from_hardware(
      adapter.dc_targets().create(config, attributes, Dctc::DcAccessKey::get(context))));
  objects.dcts.add(raw(number), std::move(record));
  return command.made(number);
}

Checked<> Firmware::drain_dct(Exchange command) {
  DctRecord& record = *TRY(objects.dcts.find(command.object()));
  adapter.dc_targets().drain(QpNumber{command.object()});
  Dctc::State::set(record.context, hw::DctState::kDrained);
  events.post(
      EventEntry(hw::EventType::kDctDrained).with<hw::DctEvents::DctNumber>(command.object()));
  return {};
}

Checked<> Firmware::destroy_dct(Exchange command) {
  const u32 number = command.object();
  if (Dctc::State::get(TRY(objects.dcts.find(number))->context) != raw(hw::DctState::kDrained)) {
    return refuse(hw::Status::kBadResourceState,
                  "DC target {:#x} is active, and DRAIN_DCT must come first", number);
  }
  TRY(objects.dcts.remove(number));
  adapter.dc_targets().destroy(QpNumber{number});
  return {};
}

Checked<> Firmware::query_dct(Exchange command) {
  const Bytes context = hw::QueryDctOut::DctContextEntry::of(command.out);
  std::ranges::copy(TRY(objects.dcts.find(command.object()))->context, context.begin());
  Dctc::DcAccessKeyViolationCount::set(
      context, adapter.dc_targets().key_violations(QpNumber{command.object()}));
  return {};
}

}  // namespace uhca::model
