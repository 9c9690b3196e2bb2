#include "model/transport/privileged/daemon_wire.h"

#include "ib/gid.h"
#include "model/transport/dynamic.h"
#include "model/transport/privileged/packets.h"

namespace uhca::model {

// The time of day numbers the connections, so that they still rise after the fabric has restarted.
void DaemonWire::connect(Wqe wqe) {
  routes_.collect_last(qp_);
  const mlx5_wqe_av destination = dc_destination(core_.state, qp_, wqe);
  const u64 now = std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
  DynamicConnection& connection = qp_.dynamic;
  connection = {.number = std::max(now, connection.number + 1),
                .access_key = big_endian(u64{destination.key.dc_key}),
                .target = QpNumber{big_endian(destination.dqp_dct) & 0xffffff}};
  std::ranges::copy(bytes_of(destination), connection.destination.begin());
  qp_.attributes.remote_qp = connection.target;
  qp_.attributes.path =
      decode_address_vector(destination, core_.state.ports[qp_.attributes.port].is_ethernet);
}

RouteFindings DaemonWire::learn_route(Wqe wqe) {
  if (qp_.config.service == Service::kDci && wqe.bytes != nullptr &&
      !is_for_connection(core_.state, qp_, wqe)) {
    connect(wqe);
    return {.news = true};
  }
  return qp_.config.service == Service::kUd ? routes_.learn(qp_, wqe)
                                            : routes_.learn_connection(qp_);
}

Step DaemonWire::transmit(const Request& request) {
  Packet packet;
  STEP(make_packet(core_.worker, qp_, request, packet));
  if (packet.grh && !reliable(packet.transport)) explain_if_astray(packet);
  core_.transmit(qp_, std::move(packet));
  return Step::kDone;
}

// An unreliable message for another subnet is easily misaddressed, and so is one on Ethernet, and
// no completion tells of that.
void DaemonWire::explain_if_astray(const Packet& packet) {
  const Grh& grh = *packet.grh;
  if (packet.ethernet ? packet.is_for_group() : !is_beyond(prefix_of(grh.source), grh.destination))
    return;
  Path path = core_.engine.network().trace(
      {core_.port_of(qp_), packet.slid, packet.dlid, packet.sl, packet.pkey, grh, packet.ethernet});
  if (packet.is_plain_frame()) {
    path.obstacle = "its GID index is empty now";
  } else if (packet.ethernet && path.obstacle.empty() &&
             packet.payload.size() > size_t{1} << log_mtu_bytes(path.mtu)) {
    path.obstacle =
        fmt::format("the way carries at most {} bytes a packet", 1U << log_mtu_bytes(path.mtu));
  }
  if (std::exchange(last_obstacle_, path.obstacle) != path.obstacle && !path.obstacle.empty())
    core_.explain(qp_, "a message was dropped: " + path.obstacle);
}

void DaemonWire::set_timer(std::optional<u64> nanoseconds) {
  expired_ = false;
  timer_.cancel();
  if (!nanoseconds) return;
  timer_ = core_.engine.loop().after(Duration(*nanoseconds), [this, at_once = nanoseconds == 0] {
    expired_ = true;
    if (at_once) return std::function(resume_)();  // That call may destroy the wire.
    // Responses that are waiting to be delivered get a turn of the loop in which to stop the timer.
    alert(core_.worker, core_.state, core_.state.alerted_qps, qp_.number);
  });
}

bool DaemonWire::execute_umr(Wqe wqe) {
  core_.worker
      .leave();  // Changing a key waits for other workers, which may be waiting for this one.
  const Result<> done = core_.engine.execute_umr(core_.state, qp_, wqe);
  core_.worker.enter_afresh();
  if (!done) umr_error_ = done.error().message;
  return done.has_value();
}

}  // namespace uhca::model
