// Writes a capture with one packet of every opcode, for tshark to judge.
#include "model/network/fabric.h"
#include "tests/model/network/every_opcode.h"

int main(int count, char** arguments) {
  using namespace uhca::model;
  const auto loop = uhca::EventLoop::create();
  if (count != 2 || !loop) return 2;
  const auto fabric = std::make_unique<Fabric>(**loop, default_topology());
  if (!fabric->manage_statically() || !fabric->start_capture(arguments[1])) return 1;
  for (Packet& packet : every_opcode()) fabric->transmit({NodeId{0}, 1}, std::move(packet));
  return fabric->stop_capture() ? 0 : 1;
}
