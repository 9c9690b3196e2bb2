#include "ib/ethernet.h"

#include <fmt/format.h>

#include <charconv>

namespace uhca::ib {
namespace {

struct EthernetFields {
  using Destination = Section<0, 48>;
  using Source = Section<48, 48>;
  using Type = Field<96, 16>;
  using Tag = Field<112, 16>;
  using TaggedType = Field<128, 16>;
};

}  // namespace

std::string to_string(const Mac& mac) { return fmt::format("{:02x}", fmt::join(mac, ":")); }

std::optional<Mac> parse_mac(std::string_view text) {
  Mac mac{};
  if (text.size() != mac.size() * 3 - 1 || (text[2] != ':' && text[2] != '-')) return std::nullopt;
  for (size_t i = 0; i < mac.size(); ++i) {
    const char* digits = &text[i * 3];
    if (std::from_chars(digits, digits + 2, mac[i], 16).ptr != digits + 2) return std::nullopt;
    if (i != 0 && digits[-1] != text[2]) return std::nullopt;
  }
  return mac;
}

std::optional<EthernetHeader> EthernetHeader::read(ConstBytes frame) {
  EthernetHeader header{.destination = from_bytes<Mac>(EthernetFields::Destination::of(frame)),
                        .source = from_bytes<Mac>(EthernetFields::Source::of(frame)),
                        .type = static_cast<EtherType>(EthernetFields::Type::get(frame))};
  if (header.type == EtherType::kVlan) {
    header.tag = EthernetFields::Tag::get(frame);
    header.type = static_cast<EtherType>(EthernetFields::TaggedType::get(frame));
  }
  return frame.size() >= header.size() ? std::optional(header) : std::nullopt;
}

void EthernetHeader::write(Bytes frame) const {
  EthernetFields::Destination::set(frame, destination);
  EthernetFields::Source::set(frame, source);
  EthernetFields::Type::set(frame, tag ? EtherType::kVlan : type);
  if (!tag) return;
  EthernetFields::Tag::set(frame, *tag);
  EthernetFields::TaggedType::set(frame, type);
}

}  // namespace uhca::ib
