// TIRs, which hand the frames that steering gives them to RQs, and the RQTs that list those.
#include <bit>

#include "base/byte_order.h"
#include "hw/layout/raw_queues.h"
#include "model/card/firmware/firmware.h"

namespace uhca::model {
namespace {

using hw::Tirc;

struct RqList {
  std::vector<u32> numbers;
  std::vector<Use> uses;
};

// `in` is CREATE_RQT or MODIFY_RQT.
Checked<RqList> read_rq_list(Firmware& firmware, ConstBytes in, u32 most) {
  const u32 size = hw::Rqtc::RqtActualSize::get(hw::CreateRqtIn::RqtContext::of(in));
  TRY(in_range("rqt_actual_size", size, 1, most));
  if (!std::has_single_bit(size))
    return refuse(hw::Status::kBadParameter, "an RQT's size, {}, is not a power of two", size);
  const ConstBytes words = in.subspan(hw::CreateRqtIn::kBytes);
  if (words.size() < size * sizeof(u32))
    return refuse(hw::Status::kBadInputLength, "the command is too short for {} RQs", size);
  RqList list;
  for (size_t index = 0; index < size; ++index) {
    list.numbers.push_back(load_be<u32>(&words[index * sizeof(u32)]));
    list.uses.push_back(TRY(firmware.objects.rqs.use(list.numbers.back())));
  }
  return list;
}

Checked<HashRule> decode_hash(ConstBytes context) {
  using Select = hw::RxHashFieldSelect;
  const ConstBytes select = Tirc::RxHashFieldSelectorOuter::of(context);
  TRY(at_most("rx_hash_fn", Tirc::RxHashFn::get(context), raw(hw::HashFunction::kToeplitz)));
  TRY(at_most("selected_fields", Select::SelectedFields::get(select), 2 * hw::kHashIpsecSpi - 1));
  HashRule rule{.function = static_cast<hw::HashFunction>(Tirc::RxHashFn::get(context)),
                .symmetric = Tirc::RxHashSymmetric::get(context) != 0,
                .for_ipv6 = Select::L3ProtType::get(select) != 0,
                .for_udp = Select::L4ProtType::get(select) != 0,
                .fields = Select::SelectedFields::get(select)};
  std::ranges::copy(Tirc::RxHashToeplitzKey::of(context), rule.key.begin());
  return rule;
}

void decode_loopback(Tir& tir, ConstBytes context) {
  tir.takes_own_unicast = (Tirc::SelfLbBlock::get(context) & hw::kTakeOwnUnicast) != 0;
  tir.takes_own_multicast = (Tirc::SelfLbBlock::get(context) & hw::kTakeOwnMulticast) != 0;
}

}  // namespace

Checked<> Firmware::create_rqt(Exchange command) {
  RqtRecord record;
  record.most = hw::Rqtc::RqtMaxSize::get(hw::CreateRqtIn::RqtContext::of(command.in));
  TRY(at_most("rqt_max_size", record.most, 1U << cap<hw::CmdHcaCap::LogMaxRqtSize>()));
  RqList list = TRY(read_rq_list(*this, command.in, record.most));
  record.rqs = std::move(list.uses);
  const u32 count = 1U << cap<hw::CmdHcaCap::LogMaxRqt>();
  const u32 rqt = TRY(objects.rqts.add_numbered(1, 1 + count, std::move(record)));
  nic().rqts[rqt] = std::move(list.numbers);
  return command.made(rqt);
}

Checked<> Firmware::modify_rqt(Exchange command) {
  RqtRecord& record = *TRY(objects.rqts.find(command.object()));
  TRY(must_be("bitmask", hw::ModifyRqtIn::Bitmask::get(command.in), hw::kModifyRqtList));
  RqList list = TRY(read_rq_list(*this, command.in, record.most));
  record.rqs = std::move(list.uses);
  nic().rqts[command.object()] = std::move(list.numbers);
  return {};
}

Checked<> Firmware::destroy_rqt(Exchange command) {
  TRY(objects.rqts.remove_numbered(command.object()));
  nic().rqts.erase(command.object());
  return {};
}

Checked<> Firmware::create_tir(Exchange command) {
  const ConstBytes context = hw::CreateTirIn::Ctx::of(command.in);
  TRY(at_most("disp_type", Tirc::DispType::get(context), 1));
  TRY(must_be_zero("packet_merge_mask", Tirc::PacketMergeMask::get(context)));
  TRY(must_be_zero("tunneled_offload_en", Tirc::TunneledOffloadEn::get(context)));
  const bool is_indirect = Tirc::DispType::get(context) != 0;
  Tir tir{.domain = Tirc::TransportDomain::get(context),
          .is_indirect = is_indirect,
          .target = is_indirect ? Tirc::IndirectTable::get(context) : Tirc::InlineRqn::get(context),
          .hash = TRY(decode_hash(context))};
  decode_loopback(tir, context);
  TirRecord record;
  record.domain = TRY(objects.transport_domains.use(tir.domain));
  record.target = TRY(is_indirect ? objects.rqts.use(tir.target) : objects.rqs.use(tir.target));
  const u32 count = 1U << cap<hw::CmdHcaCap::LogMaxTir>();
  const u32 number = TRY(objects.tirs.add_numbered(1, 1 + count, std::move(record)));
  nic().tirs[number] = tir;
  return command.made(number);
}

Checked<> Firmware::modify_tir(Exchange command) {
  TRY(objects.tirs.find(command.object()));
  const ConstBytes change = hw::ModifyTirIn::Ctx::of(command.in);
  const u64 changes = hw::ModifyTirIn::Bitmask::get(command.in);
  TRY(only_bits("bitmask", changes,
                hw::kModifyTirMerging | hw::kModifyTirHash | hw::kModifyTirLoopback));
  if ((changes & hw::kModifyTirMerging) != 0)
    TRY(must_be_zero("packet_merge_mask", Tirc::PacketMergeMask::get(change)));
  Tir& tir = nic().tirs.at(command.object());
  if ((changes & hw::kModifyTirHash) != 0) tir.hash = TRY(decode_hash(change));
  if ((changes & hw::kModifyTirLoopback) != 0) decode_loopback(tir, change);
  return {};
}

Checked<> Firmware::destroy_tir(Exchange command) {
  const u32 tir = command.object();
  if (nic().steering.leads_to({hw::FlowDestination::kTir, tir}))
    return refuse(hw::Status::kBadResourceState, "a flow entry still leads to TIR {:#x}", tir);
  TRY(objects.tirs.remove_numbered(tir));
  nic().tirs.erase(tir);
  return {};
}

}  // namespace uhca::model
