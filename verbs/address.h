// Address vectors, in the two forms that the device takes. Neither needs a command, but on Ethernet
// the host must find the peer's MAC.
#pragma once

#include "verbs/context.h"
#include "verbs/datapath/wqe.h"

namespace uhca::verbs {

// For ibv_send_wr::wr.ud.ah. A post copies it, so it need not outlive the call.
Result<AddressHandle> make_address_handle(const Context& context, const ibv_ah_attr& attr);
// The daemon's own queues find an Ethernet peer beforehand, since they cannot wait.
AddressHandle make_address_handle(const Context& context, const ibv_ah_attr& attr,
                                  const RocePeer& peer);
// An SMP has no GRH, even on a port that requires one of all else.
Result<AddressHandle> make_smp_address_handle(const Context& context, const ibv_ah_attr& attr);

// Into the address path of the context of a QP that connects to `remote`.
Result<> write_address_path(const Context& context, const ibv_ah_attr& attr, QpNumber own,
                            QpNumber remote, Bytes path);
ibv_ah_attr read_address_path(ConstBytes path);  // It must be InfiniBand's.

}  // namespace uhca::verbs
