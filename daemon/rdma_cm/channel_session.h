// One open /dev/infiniband/rdma_cm: the kernel's command set, as librdmacm writes it.
#pragma once

#include "daemon/rdma_cm/stack.h"
#include "daemon/server/connection.h"

namespace uhca::daemon {

class Daemon;

class ChannelSession final : public Session {
 public:
  ChannelSession(Daemon& daemon, CmStack& stack, const Connection& connection)
      : daemon_(daemon), stack_(stack), queue_(connection.fd(), connection.peer()) {}
  ~ChannelSession() override { stack_.destroy_all(queue_); }

  Result<> handle(Request& request) override;

 private:
  Result<> run(u32 command, ConstBytes in, Request& request);
  Result<Identifier*> find(u32 number) const { return stack_.find(number, queue_); }

  Result<> create_id(const rdma_ucm_create_id& command, Request& request);
  Result<> get_event(Request& request);
  Result<> join(u32 id, u64 uid, ConstBytes address, u16 flags, Request& request);
  Result<> leave(u32 membership, Request& request);
  Result<> migrate(u32 id, Request& request);
  Result<> write_event(ConstBytes in);

  Daemon& daemon_;
  CmStack& stack_;
  CmEventQueue queue_;
  ino_t client_inode_ = 0;  // by which a migration names this channel
};

Result<> open_rdma_cm(Daemon& daemon, Request& request);

}  // namespace uhca::daemon
