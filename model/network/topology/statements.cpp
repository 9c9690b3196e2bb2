#include "model/network/topology/statements.h"

#include <bit>

#include "base/text.h"
#include "model/network/topology/scanner.h"

namespace uhca::model {
namespace {

std::optional<NodeKind> kind_named(std::string_view word) {
  if (same_word(word, "Switch")) return NodeKind::kSwitch;
  if (same_word(word, "Ca") || same_word(word, "Hca")) return NodeKind::kHost;
  if (same_word(word, "Rt")) return NodeKind::kRouter;
  return std::nullopt;
}

std::optional<NodeKind> listed_kind_named(std::string_view word) {
  return same_word(word, "SW") ? NodeKind::kSwitch : kind_named(word);
}

// Returns the comment that ends a line, if nothing else is left.
Result<std::string_view> final_comment(Scanner& line) {
  if (!line.done() && !line.take('#')) return fail(EINVAL, "unexpected text: {:.60}", line.rest());
  return line.rest();
}

Result<Guid> optional_guid(Scanner& line) {
  if (!line.take('(')) return Guid{};
  const auto guid = line.hexadecimal();
  if (!guid || !line.take(')'))
    return fail(EINVAL, "a GUID in parentheses has up to 16 hex digits");
  return Guid{*guid};
}

// ibnetdiscover prints question marks for a width or a speed that is newer than itself.
Result<std::optional<LinkRate>> dumped_rate(std::string_view text) {
  const auto rate = parse_link_rate(text);
  if (rate || text.contains("??")) return rate;
  return fail(EINVAL, "{:.20} is not a rate: those are 1x, 2x, 4x, 8x or 12x, and SDR to XDR",
              text);
}

// ibnetdiscover's comments have a description, which may itself have quotes, and words around it:
// lid 41 lmc 0 "edge" lid 19 4xHDR s=4 w=2 v=4
struct Comment {
  explicit Comment(std::string_view text) : after(text) {
    const size_t first = text.find('"');
    const size_t last = text.rfind('"');
    if (first == std::string_view::npos) return;
    before = text.substr(0, first);
    after = text.substr(last + 1);
    is_cut = first == last;
    if (!is_cut) description = text.substr(first + 1, last - first - 1);
  }

  std::string_view before;
  std::optional<std::string_view> description;
  std::string_view after;
  bool is_cut = false;
};

// Takes `lid 3` or `lid 3 lmc 0`.
std::optional<StatedLid> take_address(Scanner& words) {
  Scanner ahead = words;
  const auto lid = ahead.word() == "lid" ? parse_number<u64>(ahead.token()) : std::nullopt;
  if (!lid) return std::nullopt;
  words = ahead;
  const auto lmc = ahead.word() == "lmc" ? parse_number<u64>(ahead.token()) : std::nullopt;
  if (lmc) words = ahead;
  return StatedLid{*lid, lmc};
}

Result<Statement> read_identity(std::string_view key, Scanner& line) {
  using enum IdentityLine::Key;
  const auto value = line.hexadecimal();
  if (!value) return fail(EINVAL, "{}= needs a number of up to 16 hex digits", key);
  IdentityLine identity{.value = *value};
  // The oldest dumps say switchguids= and hcaguids=.
  const std::string_view stem = key.ends_with('s') ? key.substr(0, key.size() - 1) : key;
  if (same_word(key, "vendid") && *value <= 0xff'ffff) {
    identity.key = kVendor;
  } else if (same_word(key, "devid") && *value <= 0xffff) {
    identity.key = kDevice;
  } else if (same_word(key, "sysimgguid")) {
    identity.key = kSystemImage;
  } else if (stem.ends_with("guid") && kind_named(stem.substr(0, stem.size() - 4))) {
    identity.key = kNode;
    identity.port_guid = TRY(optional_guid(line));
  } else {
    return fail(EINVAL, "{}={:#x} is an unknown setting, or too large", key, *value);
  }
  TRY(final_comment(line));
  return identity;
}

Result<Statement> read_node(NodeKind kind, Scanner& line) {
  const auto ports = line.number();
  const auto label = line.quoted();
  if (!ports || !label || label->empty()) {
    return fail(EINVAL,
                "a node needs a port count and a name in straight quotes: Switch 36 \"leaf0\"");
  }
  const std::string_view text = TRY(final_comment(line));
  const Comment comment(text);
  NodeLine node{.kind = kind, .ports = *ports, .label = *label, .name = *label};
  // A comment names the node only if ibnetdiscover wrote it, which the form of the label shows.
  const bool is_dumped = guid_in_label(*label) && text.starts_with('"');
  if (is_dumped && comment.is_cut) node.damaged_comment = text;
  if (is_dumped) node.name = comment.description.value_or(*label);

  Scanner words(comment.after);
  const std::string_view port0 = words.word();
  if (kind != NodeKind::kSwitch || (port0 != "base" && port0 != "enhanced")) return node;
  const bool is_port0 = words.word() == "port" && words.number() == 0;
  const auto address = is_port0 ? take_address(words) : std::nullopt;
  if (is_dumped && !address) node.damaged_comment = text;
  node.enhanced_port0 = is_port0 && port0 == "enhanced";
  node.address = address.value_or(StatedLid{});
  return node;
}

Failure malformed_cable() {
  return fail(EINVAL,
              "a cable is a port, a peer in straight quotes and its port: [1] \"leaf0\"[7]");
}

// Reads a port such as [7], which [ext 12] and (GUID) may follow.
Result<CableEnd> read_cable_end(Scanner& line) {
  const auto number = line.take('[') ? line.number() : std::nullopt;
  bool valid = number && line.take(']');
  if (valid && line.take('[')) valid = line.word() == "ext" && line.number() && line.take(']');
  if (!valid) return malformed_cable();
  return CableEnd{*number, TRY(optional_guid(line))};
}

// Takes a setting such as w=4.
std::optional<std::pair<char, u64>> take_setting(Scanner& line) {
  Scanner ahead = line;
  const std::string_view key = ahead.word();
  if (key.size() != 1 || !ahead.take('=')) return std::nullopt;
  const auto value = ahead.rest().starts_with("0x") ? ahead.hexadecimal() : ahead.number();
  if (!value) return std::nullopt;
  line = ahead;
  return std::pair{key[0], *value};
}

// ibsim's manual has w=1, w=4 and w=12 for so many lanes, but its code takes PortInfo's mask of
// widths. We count lanes for those three, and for w=2 and w=8 where no speed comes with them.
u8 lanes_for(u64 width, bool has_speed) {
  if (width == 4 || (!has_speed && (width == 2 || width == 8))) return width;
  for (const auto& [bit, lanes] : {std::pair{8, 12}, {4, 8}, {2, 4}, {16, 2}}) {
    if ((width & bit) != 0) return lanes;
  }
  return 1;
}

// ibsim's s= and e= are PortInfo's masks of enabled speeds, of which a link takes the fastest.
Result<std::optional<LinkRate>> read_ibsim_rate(Scanner& line) {
  std::optional<u64> width;
  std::optional<u64> speeds;
  std::optional<u64> extended;
  while (const auto setting = take_setting(line)) {
    const auto [key, value] = *setting;
    if (key == 'w' && value >= 1 && value <= 31) {
      width = value;
    } else if (key == 's' && value <= 7) {
      speeds = value != 0 ? value : 4;
    } else if (key == 'e' && value <= 15) {
      extended = value;
    } else {
      return fail(EINVAL, "{}={} is not one of ibsim's settings: w=1 to 31, s=0 to 7, e=0 to 15",
                  key, value);
    }
  }
  const bool has_speed = speeds || extended;
  if (!width && !has_speed) return std::nullopt;
  LinkRate rate;
  if (width) rate.lanes = lanes_for(*width, has_speed);
  if (extended > 0) {
    rate.speed = static_cast<LinkSpeed>(raw(LinkSpeed::kFdr10) + std::bit_width(*extended));
  } else if (has_speed) {
    rate.speed = static_cast<LinkSpeed>(std::bit_width(speeds.value_or(1)) - 1);
  }
  return rate;
}

// A person's comment says nothing unless it has ibnetdiscover's words.
void read_cable_comment(std::string_view text, CableLine& cable) {
  const Comment comment(text);
  cable.is_dumped =
      guid_in_label(cable.peer) && (text.starts_with('"') || text.starts_with("lid "));
  cable.peer_name = comment.description.value_or(cable.peer);
  Scanner before(comment.before);
  cable.near.address = take_address(before).value_or(StatedLid{});
  Scanner after(comment.after);
  const auto address = take_address(after);
  // Only a port's own address has an LMC.
  if (address) (address->lmc ? cable.near : cable.far).address = *address;
  if (!cable.is_dumped) {
    if (address && !cable.rate) cable.rate = parse_link_rate(after.token());
    return;
  }
  if (comment.is_cut || !before.done() || after.rest().starts_with("lid"))
    cable.damaged_comment = text;
  if (address && !after.done() &&
      (std::isdigit(u8(after.rest()[0])) != 0 || after.rest()[0] == '?')) {
    const auto rate = dumped_rate(after.token());
    if (!rate) cable.damaged_comment = text;
    if (rate && !cable.rate) cable.rate = *rate;
  }
  while (!after.done()) {
    const auto [key, value] = take_setting(after).value_or(std::pair{'\0', 0});
    if (key == 0) after.token();
    if (key == 's' && (value == 1 || value == 2 || value == 4)) cable.older_speed = value;
    if (key == 'v' && value <= 5) cable.vl_cap = value;
  }
}

Result<Statement> read_cable(Scanner& line) {
  CableLine cable{.near = TRY(read_cable_end(line))};
  const auto peer = line.quoted();
  if (!peer) return malformed_cable();
  cable.peer = *peer;
  cable.far = TRY(read_cable_end(line));
  if (Scanner ahead = line; (cable.rate = parse_link_rate(ahead.token()))) {
    line = ahead;
  } else {
    cable.rate = TRY(read_ibsim_rate(line));
  }
  read_cable_comment(TRY(final_comment(line)), cable);
  return cable;
}

Failure malformed_port_line() {
  return fail(EINVAL,
              "a line of `ibnetdiscover -p` has straight quotes and plain hyphens, and is like "
              "CA 4 1 0x11 4x EDR - SW 2 7 0x100 ( 'host' - 'switch' )");
}

Result<PortLine::End> read_listed_end(Scanner& line) {
  const auto kind = listed_kind_named(line.word());
  const auto lid = line.number();
  const auto number = line.number();
  const u64 guid = line.rest().starts_with("0x") ? line.hexadecimal().value_or(0) : 0;
  if (!kind || !lid || !number || guid == 0) return malformed_port_line();
  return PortLine::End{{*number, Guid{guid}, {*lid}}, *kind};
}

Result<Statement> read_port_line(Scanner& line) {
  PortLine port{.near = TRY(read_listed_end(line))};
  std::string rate(line.token());
  rate += line.token();
  if (line.take('-')) {
    port.far = TRY(read_listed_end(line));
    port.rate = TRY(dumped_rate(rate));
    if (!line.take('(')) return malformed_port_line();
  }
  const std::string_view rest = line.rest();
  const size_t last = rest.rfind('\'');
  if (!rest.starts_with('\'') || last == 0) return malformed_port_line();
  port.names = rest.substr(1, last - 1);
  Scanner end(rest.substr(last + 1));
  if (port.far && (!end.take(')') || !port.names.contains("' - '"))) return malformed_port_line();
  TRY(final_comment(end));
  return port;
}

}  // namespace

Result<Statement> read_statement(std::string_view text) {
  if (std::ranges::any_of(text, [](u8 c) { return (c < ' ' && c != '\t') || c == 0x7f; }))
    return fail(EINVAL, "the line has a control character");
  Scanner line(text);
  if (line.rest().starts_with('[')) return read_cable(line);
  Scanner rest = line;
  const std::string_view word = rest.word();
  if (Scanner ahead = rest; listed_kind_named(word) && ahead.number() && ahead.number())
    return read_port_line(line);
  if (const auto kind = kind_named(word)) return read_node(*kind, rest);
  if (rest.take('=')) return read_identity(word, rest);
  if (word == "SW") return malformed_port_line();
  return fail(EINVAL, "expected Switch, Ca, Hca, Rt or a port such as [1], but found: {:.60}",
              text);
}

std::optional<Guid> guid_in_label(std::string_view label) {
  if (label.size() != 18 || label[1] != '-' || !std::string_view("SHR").contains(label[0])) {
    return std::nullopt;
  }
  Scanner scanner(label.substr(2));
  const auto guid = scanner.number(16);
  return guid && scanner.done() ? std::optional(Guid{*guid}) : std::nullopt;
}

std::string label_for(NodeKind kind, Guid guid) {
  return fmt::format("{}-{:016x}", "?HSR"[raw(kind)], raw(guid));
}

}  // namespace uhca::model
