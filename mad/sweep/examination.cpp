#include "mad/sweep/examination.h"

#include "ib/baseboard.h"
#include "ib/mellanox.h"

namespace uhca::mad::health {
namespace {

double celsius_in(u32 field) { return ib::in_celsius(static_cast<ib::Temperature>(field)); }

}  // namespace

void Examination::ask(Request request, const char* what, Answered answered) {
  bool& ignores = ib::is_directed(request.mad) ? ignores_smps_ : ignores_its_lid_;
  request.wanted = [&ignores] { return !ignores; };
  request.done = [this, &ignores, what, answered = std::move(answered)](ConstBytes response) {
    if (!response.empty()) return answered(response);
    ignores = true;
    if (node.unanswered.empty()) node.unanswered = what;
  };
  requester_.send(std::move(request));
}

void Examination::get(u16 attribute, u32 modifier, const char* what, Answered answered) {
  ask(requester_.smp(node.route, UMAD_METHOD_GET, attribute, modifier), what,
      [this, what, answered = std::move(answered)](ConstBytes response) {
        if (succeeded(response)) return answered(ib::Smp::Data::of(response));
        if (node.unanswered.empty()) node.unanswered = what;
      });
}

// A register goes by directed route if it fits in an SMP, because that needs no subnet manager. As
// with mstflint, the MAD is a Set even though it only reads.
template <class Register, class Index>
void Examination::read_register(const char* name, Answered answered, u32 index) {
  using Access = ib::RegisterAccess;
  constexpr bool kFitsSmp = Access::Contents::kBit / 8 + Register::kBytes <= UMAD_LEN_SMP_DATA;
  using Data = std::conditional_t<kFitsSmp, ib::Smp::Data, ib::MellanoxMad::Data>;
  if (!kFitsSmp && !by_lid_) return;
  Request request = kFitsSmp ? requester_.smp(node.route, UMAD_METHOD_SET, ib::kRegisterAttribute)
                             : requester_.general(node.lid, ib::kMellanoxClass, UMAD_METHOD_SET,
                                                  ib::kRegisterAttribute);
  const Bytes data = Data::of(request.mad);
  Access::Type::set(data, Access::kOperationType);
  Access::Length::set(data, Access::kOperationLength);
  Access::Register::set(data, Register::kId);
  Access::Method::set(data, Access::kRead);
  Access::Class::set(data, kFitsSmp ? +UMAD_CLASS_SUBN_LID_ROUTED : ib::kMellanoxClass);
  Access::ContentsType::set(data, Access::kContentsType);
  Access::ContentsLength::set(data, 1 + Register::kBytes / sizeof(u32));
  Index::set(Access::Contents::of(data), index);
  ask(std::move(request), name, [answered = std::move(answered)](ConstBytes response) {
    const ConstBytes reply = Data::of(response);
    const bool read = succeeded(response) && Access::Status::get(reply) == 0 &&
                      Access::Register::get(reply) == Register::kId;
    answered(read ? Access::Contents::of(reply).first(Register::kBytes) : ConstBytes());
  });
}

void Examination::read_sensors(Source source, bool by_lid) {
  by_lid_ = by_lid;
  if (source == Source::kBaseboard) return ask_baseboard();
  // Every chip that has registers has sensor 0. This is the first Set, which may need a key that
  // the Gets before it did not.
  read_register<ib::Mtmp>("register MTMP, as with a wrong M_Key", [this, source](ConstBytes mtmp) {
    if (mtmp.empty()) return source == Source::kAny ? ask_baseboard() : void();
    node.readings.source = Source::kRegisters;
    read_temperature(0, mtmp);
    read_other_registers();
  });
}

void Examination::read_other_registers() {
  read_register<ib::Mtcap>("register MTCAP", [this](ConstBytes mtcap) {
    for (u32 index = 1; index < ib::Mtcap::Sensors::kWidth; ++index) {
      if ((ib::Mtcap::Sensors::get(mtcap) >> index & 1) == 0) continue;
      read_register<ib::Mtmp, ib::Mtmp::Sensor>(
          "register MTMP", [this, index](ConstBytes mtmp) { read_temperature(index, mtmp); },
          index);
    }
  });
  read_register<ib::Mfcr>("register MFCR", [this](ConstBytes mfcr) {
    const u32 fans = ib::Mfcr::Fans::get(mfcr);
    if (fans == 0) return;
    read_register<ib::Fore>("register FORE", [this, fans](ConstBytes fore) {
      read_fans(fans, ib::Fore::SlowFans::get(fore) | ib::Fore::FastFans::get(fore));
    });
  });
  read_register<ib::Mlcr>("register MLCR", [this](ConstBytes mlcr) {
    if (!mlcr.empty()) node.readings.led = ib::Mlcr::Remaining::get(mlcr) != 0;
  });
  read_register<ib::Msps>("register MSPS", [this](ConstBytes msps) { read_supplies(msps); });
  read_register<ib::Mgir>("register MGIR", [this](ConstBytes mgir) {
    using Info = ib::GeneralInfo;
    if (mgir.empty()) return;
    node.readings.uptime_seconds = Info::Uptime::get(mgir);
    if (Info::Major::get(mgir) == 0) return;
    node.readings.firmware = fmt::format("{}.{}.{}", Info::Major::get(mgir), Info::Minor::get(mgir),
                                         Info::Patch::get(mgir));
  });
}

void Examination::read_temperature(u32 index, ConstBytes mtmp) {
  using ib::Mtmp;
  constexpr u32 kNoReading = 0x800;  // The values 0x8000 to 0x800f say why a sensor has none.
  if (mtmp.empty() || Mtmp::Now::get(mtmp) >> 4 == kNoReading) return;
  Sensor sensor{index, text_in(Mtmp::Name::of(mtmp)), celsius_in(Mtmp::Now::get(mtmp))};
  if (const double limit = celsius_in(Mtmp::HighThreshold::get(mtmp)); limit > 0)
    sensor.limit = limit;
  sensor.hot = sensor.limit && sensor.celsius > *sensor.limit;
  node.readings.sensors.push_back(std::move(sensor));
}

void Examination::read_fans(u32 fans, u32 out_of_range) {
  for (u32 index = 0; fans >> index != 0; ++index) {
    if ((fans >> index & 1) == 0) continue;
    const auto note = [this, index, alarm = (out_of_range >> index & 1) != 0](ConstBytes mfsm) {
      const u32 rpm = ib::Mfsm::Rpm::get(mfsm);
      if (!mfsm.empty()) node.readings.fans.push_back({index, rpm, alarm || rpm == 0});
    };
    read_register<ib::Mfsm, ib::Mfsm::Fan>("register MFSM", note, index);
  }
}

void Examination::read_supplies(ConstBytes msps) {
  using ib::Msps;
  std::vector<Supply> supplies;
  for (; !msps.empty(); msps = msps.subspan(Msps::kSupplyBytes)) {
    Supply supply{static_cast<u32>(supplies.size()), SupplyState::kAbsent};
    if (Msps::Presence::get(msps) == Msps::kPresent)
      supply.state =
          Msps::Output::get(msps) == Msps::kOutputGood ? SupplyState::kOk : SupplyState::kFailed;
    if (Msps::HasWatts::get(msps) != 0) supply.watts = Msps::Watts::get(msps);
    supplies.push_back(supply);
  }
  // A node that answers has power, so if no supply works, it is the register that does not.
  if (std::ranges::count(supplies, SupplyState::kOk, &Supply::state) != 0)
    node.readings.supplies = std::move(supplies);
}

// A host with no agent refuses a Get but ignores a Send, and ClassPortInfo needs no key. So that
// comes first, and silence afterwards points to the B_Key.
void Examination::ask_baseboard() {
  using Command = ib::BaseboardCommand;
  if (!by_lid_) return;
  ask(requester_.general(node.lid, UMAD_CLASS_BM, UMAD_METHOD_GET, UMAD_ATTR_CLASS_PORT_INFO),
      "baseboard management", [this](ConstBytes response) {
        if (!succeeded(response)) return;
        Request request = requester_.general(node.lid, UMAD_CLASS_BM, UMAD_METHOD_SEND,
                                             raw(ib::BaseboardAttribute::kOem));
        const Bytes data = ib::BaseboardMad::Data::of(request.mad);
        Command::Source::set(data, Command::kFromManager);
        Command::ParameterCount::set(data, ib::ListModules::kBytes);
        ib::ListModules::VendorId::set(Command::Parameters::of(data), ib::kOurVendorId);
        ask(std::move(request), "a baseboard command, as with a wrong B_Key",
            [this](ConstBytes modules) { read_modules(modules); });
      });
}

void Examination::read_modules(ConstBytes response) {
  using Command = ib::BaseboardCommand;
  using Record = ib::ModuleRecord;
  const ConstBytes data = ib::BaseboardMad::Data::of(response);
  const size_t count = Command::ParameterCount::get(data);
  ConstBytes rest = Command::Parameters::of(data);
  // Another vendor's agent refuses the command, or names itself.
  if (!succeeded(response) || count > rest.size() || count < 1 + ib::ListModules::kBytes ||
      rest[0] != raw(ib::CommandStatus::kOk) ||
      ib::ListModules::VendorId::get(rest.subspan(1)) != ib::kOurVendorId) {
    return;
  }
  Readings& readings = node.readings;
  readings.source = Source::kBaseboard;
  for (rest = rest.first(count).subspan(1 + ib::ListModules::kBytes); rest.size() >= Record::kBytes;
       rest = rest.subspan(Record::kBytes)) {
    const auto kind = static_cast<ib::ModuleKind>(Record::Kind::get(rest));
    const auto state = static_cast<ib::ModuleState>(Record::State::get(rest));
    const u32 index = Record::Index::get(rest);
    const u32 value = Record::Value::get(rest);
    const bool alarm = state != ib::ModuleState::kOk;
    if (kind == ib::ModuleKind::kSensor) {
      readings.sensors.push_back(
          {index, "", celsius_in(value), celsius_in(Record::Limit::get(rest)), alarm});
    } else if (kind == ib::ModuleKind::kFan) {
      readings.fans.push_back({index, value, alarm});
    } else if (kind == ib::ModuleKind::kSupply && !alarm) {
      readings.supplies.push_back({index, SupplyState::kOk, value});
    } else if (kind == ib::ModuleKind::kSupply) {
      readings.supplies.push_back(
          {index, state == ib::ModuleState::kAbsent ? SupplyState::kAbsent : SupplyState::kFailed});
    } else if (kind == ib::ModuleKind::kLed) {
      readings.led = value != 0;
    }
  }
}

}  // namespace uhca::mad::health
