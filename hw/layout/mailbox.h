// What both ends of the command queue compute: pointers, chain lengths and signatures.
#pragma once

#include "hw/layout/interface.h"

namespace uhca::hw {

// The first bytes of a command and of its reply travel in the queue entry, the rest in mailboxes.
inline constexpr size_t kInlineBytes = CmdQueueEntry::CommandInputInlineData::kWidth / 8;
inline constexpr size_t kMailboxDataBytes = CmdIfBox::MailboxData::kWidth / 8;
inline constexpr size_t kMailboxAlignment = 1024;

constexpr size_t mailboxes_for(size_t message_bytes) {
  if (message_bytes <= kInlineBytes) return 0;
  return (message_bytes - kInlineBytes + kMailboxDataBytes - 1) / kMailboxDataBytes;
}

// The part of a message that its mailbox number `block` carries.
template <class Byte>
constexpr std::span<Byte> mailbox_share(std::span<Byte> message, size_t block) {
  const auto rest = message.subspan(kInlineBytes + block * kMailboxDataBytes);
  return rest.size() > kMailboxDataBytes ? rest.first(kMailboxDataBytes) : rest;
}

// A pointer starts at its high word. Its reserved low bits are part of this view, so that a
// misaligned pointer shows.
using InputMailbox = Field<CmdQueueEntry::InputMailboxPointer6332::kBit, 64>;
using OutputMailbox = Field<CmdQueueEntry::OutputMailboxPointer6332::kBit, 64>;
using NextMailbox = Field<CmdIfBox::NextPointer6332::kBit, 64>;

// A command about one QP, CQ, SRQ, key, UAR or domain has the object's number here, and so has the
// reply that makes one.
using ObjectNumber = Field<0x48, 24>;

// A signature makes the exclusive or of the bytes that it covers all ones.
constexpr u8 missing_parity(ConstBytes bytes) {
  u8 missing = 0xff;
  for (const u8 byte : bytes) missing ^= byte;
  return missing;
}

constexpr void sign_entry(Bytes entry) {
  CmdQueueEntry::Signature::set(entry, 0);
  CmdQueueEntry::Signature::set(entry, missing_parity(entry));
}

constexpr ConstBytes mailbox_control(ConstBytes box) {
  return box.subspan(kMailboxDataBytes, CmdIfBox::kBytes - kMailboxDataBytes - 1);
}

constexpr void sign_mailbox(Bytes box) {
  CmdIfBox::CtrlSignature::set(box, 0);
  CmdIfBox::Signature::set(box, 0);
  CmdIfBox::CtrlSignature::set(box, missing_parity(mailbox_control(box)));
  CmdIfBox::Signature::set(box, missing_parity(box));
}

constexpr bool mailbox_is_signed(ConstBytes box) {
  return missing_parity(mailbox_control(box)) == 0 && missing_parity(box) == 0;
}

}  // namespace uhca::hw
