// A LoginSession carries one SRP channel: it has the connection, the RC queue pair and the memory.
#pragma once

#include "daemon/rdma_cm/cm_port.h"
#include "daemon/srp/target.h"
#include "daemon/storage/disk_thread.h"

namespace uhca::daemon::storage {

class LoginSession final : private srp::Carrier {
 public:
  struct Setting {
    EventLoop& loop;
    CmPort& port;
    verbs::Pd& pd;
    srp::Target& target;
    DiskThread& disk;
    std::function<void(std::string_view cause)> explain;
    // The owner destroys the session in this call, which comes once the disk has no use for it.
    std::function<void(LoginSession&)> ended;
  };

  // Takes the connection if it succeeds, and else leaves it to be rejected.
  static Result<std::unique_ptr<LoginSession>> accept(Setting setting, const srp::Login& login,
                                                      mad::cm::Connection::Handle& connection);

 private:
  LoginSession(Setting setting, u32 request_bytes)
      : setting_(std::move(setting)), request_bytes_(request_bytes) {}
  Result<> make_queues();
  Result<> connect_queues(const mad::cm::Connection& connection, const mad::cm::Offer& offer);
  void watch(mad::cm::Connection& connection);

  void send(ConstBytes iu) override;
  void start(u32 workspace, const srp::Transfer& step) override;
  void start(u32 workspace, const srp::FileAccess& step) override;
  void hang_up(std::optional<srp::LogoutReason> logout) override;

  Bytes request_slot(u64 index) const;
  void post_receive(u64 index);
  void post_send(ibv_send_wr request);
  void post_iu(u64 id, ConstBytes iu);
  void poll();
  void complete(const ibv_wc& wc);
  void probe_later();
  void end_after(Duration delay, std::string_view cause = {});
  void end();

  Setting setting_;
  u32 request_bytes_;
  // The connection comes first, so that its last message leaves once the QP has stopped.
  mad::cm::Connection::Handle connection_;
  hw::DmaBuffer memory_;  // The workspaces come first, and then the slots for requests.
  std::unique_ptr<verbs::Mr> mr_;
  std::unique_ptr<verbs::Cq> cq_;
  std::unique_ptr<verbs::Qp> qp_;  // It is null once the session has ended.
  std::shared_ptr<device::Listener> listener_;
  std::optional<srp::Channel> channel_;
  u32 file_accesses_ = 0;  // The disk has yet to finish this many.
  bool is_idle_ = true;    // Nothing has completed since the last probe was due.
  bool is_probing_ = false;
  bool is_ending_ = false;  // Nothing more is posted, and no completion is looked at.
  ObserverToken port_events_;
  EventLoop::Handle probe_;
  EventLoop::Handle end_;
};

}  // namespace uhca::daemon::storage
