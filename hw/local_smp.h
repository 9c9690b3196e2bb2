// Reading an attribute from firmware's own subnet management agent, with no QP and no M_Key.
#pragma once

#include "hw/command.h"
#include "hw/layout/port.h"
#include "ib/mad.h"

namespace uhca::hw {

using SmpData = std::array<u8, ib::Smp::Data::kWidth / 8>;

inline Result<SmpData> get_attribute(CommandChannel& commands, u8 port, u16 attribute,
                                     u32 modifier = 0) {
  Command<MadIfcIn> query;
  query.set<MadIfcIn::OpMod>(kMadIgnoreMkey | kMadIgnoreBkey).set<MadIfcIn::Port>(port);
  ib::make_smp_get(query.section<MadIfcIn::Mad>(), attribute, modifier);
  const Reply reply = TRY(query.run(commands));
  const ConstBytes response = MadIfcOut::ResponseMadPacket::of(reply);
  if (const u32 status = ib::MadHeader::Status::get(response); status != 0) {
    return fail(EIO, "port {}'s agent refused attribute {:#x} with status {:#x}", port, attribute,
                status);
  }
  return from_bytes<SmpData>(ib::Smp::Data::of(response));
}

}  // namespace uhca::hw
