// The supervisor's part in automatic path migration. Only packets change a QP's Migration, so the
// requester makes no call that would (see Requester::find_callee).
//
//   migrated -> rearm   The driver asks, once it has loaded an alternate path.
//   rearm -> armed      A packet comes from the peer without MigReq, so the peer has rearmed too.
//   armed -> migrated   The driver asks, the retries run out, or a packet with MigReq comes along
//                       the alternate path. That path becomes the primary one.
#include "ib/gid.h"
#include "model/transport/privileged/supervisor.h"
#include "model/transport/requester.h"

namespace uhca::model {
namespace {

// Says how a packet's way differs from a path. The result is empty if it came along the path.
std::string difference_from(const PortPath& way, const AdapterState& adapter, u8 port,
                            const Packet& packet) {
  if (port != way.port) return fmt::format("it came to port {}, not {}", port, way.port);
  const PortState& own = adapter.ports[port];
  const AddressVector& path = way.path;
  if (packet.slid != path.dlid)
    return fmt::format("it came from LID {}, not {}", raw(packet.slid), raw(path.dlid));
  const u32 lid = raw(own.lid) | (path.path_bits & ((1U << own.lmc) - 1));
  if (raw(packet.dlid) != lid)
    return fmt::format("it came to LID {}, not {}", raw(packet.dlid), lid);
  if (const u16 pkey = own.pkeys[way.pkey_index]; !pkeys_match(packet.pkey, pkey))
    return fmt::format("its P_Key {:#06x} does not match {:#06x}", packet.pkey, pkey);
  if (packet.grh.has_value() != path.global) return packet.grh ? "it has a GRH" : "it has no GRH";
  if (path.global && (packet.grh->source != path.destination ||
                      packet.grh->destination != own.gids[path.gid_index % own.gids.size()])) {
    return fmt::format("it came from GID {} to {}", ib::to_string(packet.grh->source),
                       ib::to_string(packet.grh->destination));
  }
  return {};
}

}  // namespace

void Supervisor::load_alternate(const Qp& qp, const PortPath& alternate) {
  Notes& notes = notes_[qp.number];
  notes.alternate = alternate;
  notes.refused_migration = false;
}

bool Supervisor::follow_peer(Qp& qp, u8 port, const Packet& packet) {
  QpAttributes& attributes = qp.attributes;
  if (!receives(qp.state.load()) || packet.transport != transport_of(qp.config.service))
    return true;
  if (attributes.migration == Migration::kRearm) {
    // A packet that is left over from before the last migration says nothing of the peer now.
    if (!packet.migrated && port == attributes.port && packet.slid == attributes.path.dlid &&
        pkeys_match(packet.pkey, core_.state.ports[port].pkeys[attributes.pkey_index])) {
      attributes.migration = Migration::kArmed;
      core_.engine.invalidate_caches();
    }
    return true;
  }
  if (!packet.migrated) return true;

  Notes& notes = notes_[qp.number];
  const std::string difference = difference_from(notes.alternate, core_.state, port, packet);
  if (difference.empty()) {
    migrate(qp);
    return true;
  }
  // The peer repeats its request, and an event for each packet could overrun the event queue.
  if (!std::exchange(notes.refused_migration, true)) {
    core_.explain(qp,
                  fmt::format("path migration error: the peer's request is not on the alternate "
                              "path, since {}; make the two ends' alternate paths agree",
                              difference));
    core_.events.queue(QueueEvent::kPathMigrationFailed, qp.number);
  }
  return false;
}

// Returns false unless the requester has only run out of retries, and has another path to try.
bool Supervisor::fail_over(Qp& qp) {
  const u8 failure = notes_[qp.number].wire->transmission.failure;
  if (failure != MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR ||
      qp.attributes.migration != Migration::kArmed) {
    return false;
  }
  core_.explain(
      qp, "migrating to the alternate path: " + explain_failure(routes_, qp, failure, {}).cause);
  migrate(qp);
  return true;
}

void Supervisor::migrate(Qp& qp) {
  Notes& notes = notes_[qp.number];
  routes_.collect_both_ways(qp);  // What has gone by calls so far counts on the old path.
  QpAttributes& attributes = qp.attributes;
  attributes.port = notes.alternate.port;
  attributes.pkey_index = notes.alternate.pkey_index;
  attributes.ack_timeout = notes.alternate.ack_timeout;
  attributes.path = notes.alternate.path;
  attributes.migration = Migration::kMigrated;
  core_.engine.quiesce(qp.users.take());
  routes_.learn_connection(qp);
  core_.events.queue(QueueEvent::kPathMigrated, qp.number);

  if (!notes.wire) return;
  Requester(core_.worker, core_.state, qp, &*notes.wire).take_new_path();
  alert(core_.worker, core_.state, core_.state.alerted_qps, qp.number);
}

}  // namespace uhca::model
