// Any frame, as it is and with good CRCs: through the decoder, a switch and its agents. It is
// also read as Ethernet.
#include "ib/codec.h"
#include "ib/frame_codec.h"
#include "ib/transport_headers.h"
#include "model/network/fabric.h"
#include "tests/fuzz/target.h"

namespace uhca::fuzz {
namespace {

// Hardly any input has a good ICRC, so what follows that check is also given the input itself.
void read_as_ethernet(ConstBytes input) {
  static_cast<void>(ib::plain_frame(copy_of(input)));
  if (const auto packet = ib::decode_roce(input))
    require(ib::decode_roce(ib::encode_frame(*packet)).has_value(), "we can read our own RoCE");
  ib::Packet packet;
  if (input.size() >= ib::kBthBytes) static_cast<void>(ib::read_transport(input, packet));
}

}  // namespace

void run(ConstBytes input) {
  read_as_ethernet(input);
  static_cast<void>(model::decode(input));
  const bool global = input.size() > 1 && (input[1] & 3) == 3;
  if (input.size() < (global ? 66 : 26)) return;
  std::vector<u8> frame(input.begin(), input.end());
  model::seal(frame);
  const auto packet = model::decode(frame);
  if (!packet) return;
  const std::vector<u8> again = model::encode(*packet);
  require(again.size() == frame.size(), "a packet keeps its length");
  require(model::encode(model::decode(again).value()) == again, "a packet keeps its fields");

  static const auto loop = EventLoop::create().value();
  const auto fabric = std::make_unique<model::Fabric>(*loop, model::default_topology());
  require(fabric->manage_statically().has_value(), "the fabric comes up");
  fabric->set_capability_mask({model::NodeId{0}, 1}, ib::kIsSm);
  fabric->lead_in(fabric->topology().find_port("switch0:1").value(), frame);
  loop->run_once({});
}

}  // namespace uhca::fuzz
