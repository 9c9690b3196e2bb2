// What one line of a topology's file can say. The texts are views of the file.
#pragma once

#include <variant>

#include "model/network/topology/topology.h"

namespace uhca::model {

// A dump says this of a port's address. The numbers are checked only under --keep-lids.
struct StatedLid {
  u64 lid = 0;
  std::optional<u64> lmc;
};

// vendid=0x2c9, or switchguid=0x200001(200001), which are about the next node.
struct IdentityLine {
  enum class Key : u8 { kVendor, kDevice, kSystemImage, kNode };

  Key key{};
  u64 value = 0;
  Guid port_guid{};
};

// Switch 36 "S-0000000000200001"  # "chip-B" base port 0 lid 3 lmc 0
struct NodeLine {
  NodeKind kind{};
  u64 ports = 0;
  std::string_view label;
  std::string_view name;
  bool enhanced_port0 = false;
  StatedLid address;
  std::string_view damaged_comment;  // It begins like ibnetdiscover's, and cannot be read.
};

struct CableEnd {
  u64 number = 0;
  Guid guid{};
  StatedLid address;
};

// [19] "H-0000000000100024"[1](100025)  # "host18" lid 25 4xEDR
struct CableLine {
  CableEnd near;
  std::string_view peer;
  std::string_view peer_name;
  CableEnd far;
  std::optional<LinkRate> rate;
  bool is_dumped = false;  // ibnetdiscover wrote the line, so its rate is the link's, not a port's.
  u8 older_speed = 0;      // `ibnetdiscover -f` prints these two.
  u8 vl_cap = 0;
  std::string_view damaged_comment;
};

// `ibnetdiscover -p` prints a line for each port, with or without a cable:
// CA 41 1 0x0000000000000011 4x EDR - SW 19 1 0x0000000000000100 ( 'a HCA-1' - 'edge' )
struct PortLine {
  struct End : CableEnd {
    NodeKind kind{};
  };

  End near;
  std::optional<End> far;
  std::optional<LinkRate> rate;
  std::string_view names;  // This is what lies between the first quote and the last.
};

using Statement = std::variant<IdentityLine, NodeLine, CableLine, PortLine>;

// Reads a line that is neither blank nor a comment. An error does not say where the line is.
Result<Statement> read_statement(std::string_view text);

// ibnetdiscover labels a node with its kind and GUID, as in H-0002c90300100000.
std::optional<Guid> guid_in_label(std::string_view label);
std::string label_for(NodeKind kind, Guid guid);

}  // namespace uhca::model
