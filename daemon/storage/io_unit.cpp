#include "daemon/storage/io_unit.h"

#include "base/text.h"

namespace uhca::daemon::storage {
namespace {

const char* why_rejected(srp::Rejection reason) {
  switch (reason) {
    case srp::Rejection::kInsufficientResources:
      return "the disk has as many channels as it can have";
    case srp::Rejection::kRequestTooLong:
      return "its max_it_iu_size is not between 64 and 16384";
    case srp::Rejection::kUnableToAssociate:
      return "its id_ext or ioc_guid is not the disk's: `ibsrpdm -c` prints them";
    case srp::Rejection::kUnsupportedFormat:
      return "it requires an unknown format of descriptors";
    case srp::Rejection::kMultichannelUnsupported:
      return "its multichannel action is unknown";
    case srp::Rejection::kChannelLimitReached:
      return "the initiator has as many channels as it can have";
    default:
      return "it is no SRP_LOGIN_REQ, or its connection allows no RDMA READ";
  }
}

Result<> announce_unit(CmPort& port, bool present) {
  return port.hca().management().set_capabilities(port.number(), IBV_PORT_DEVICE_MGMT_SUP, present);
}

}  // namespace

Result<std::unique_ptr<IoUnit>> IoUnit::start(EventLoop& loop,
                                              std::span<const std::unique_ptr<CmPort>> ports,
                                              std::span<DiskFile> files) {
  std::unique_ptr<IoUnit> unit(new IoUnit(loop));
  srp::UnitDescription& description = unit->description_;
  description.node_guid = ports.front()->view().node_guid;
  for (DiskFile& file : files) {
    description.controllers.push_back(printable(file.path().substr(file.path().rfind('/') + 1)));
    const size_t slot = description.controllers.size();
    const scsi::Disk disk{file.blocks(), file.is_read_only(), description.controller_guid(slot)};
    unit->controllers_.push_back(
        {file, std::make_unique<srp::Target>(description.target_port(slot), disk)});
  }
  for (const auto& port : ports) TRY(unit->serve_on(*port));
  const ibv_device_attr& card = unit->ports_.front().context->limits();
  description.vendor = card.vendor_id;
  description.device = card.vendor_part_id;
  return unit;
}

IoUnit::~IoUnit() {
  for (const Port& port : ports_) {
    if (port.cm.hca().device().health()) (void)announce_unit(port.cm, false);
  }
}

std::vector<status::Disk> IoUnit::describe_disks() const {
  std::vector<status::Disk> disks;
  for (const Controller& controller : controllers_) {
    const DiskFile& file = controller.file;
    disks.push_back({file.present_path(), file.blocks() * scsi::kBlockBytes, file.is_read_only(),
                     controller.target->logins()});
  }
  return disks;
}

Result<> IoUnit::serve_on(CmPort& cm) {
  Port& port = ports_.emplace_back(Port{cm});
  port.context = TRY(verbs::Context::open(cm.hca().host()));
  port.pd = TRY(verbs::Pd::create(*port.context));

  // We take every method that expects a response, so that each gets its error. For the same reason
  // we take version 2, which is the class's only other one.
  mad::Registration wanted{.management_class = UMAD_CLASS_DEVICE_MGMT};
  wanted.methods.set();
  for (const int method :
       {UMAD_METHOD_SEND, UMAD_METHOD_TRAP, UMAD_METHOD_REPORT, UMAD_METHOD_TRAP_REPRESS}) {
    wanted.methods.reset(method);
  }
  for (const u8 version : {srp::kDeviceManagementVersion, u8{2}}) {
    wanted.class_version = version;
    const auto answer = [this, &port, index = port.agents.size()](mad::Message message) {
      srp::answer_device_management(description_, message.bytes);
      (void)port.agents[index]->send(std::move(message));  // The manager asks again if need be.
    };
    port.agents.push_back(
        TRY(cm.hca().management().port(cm.number()).register_agent(wanted, answer)));
  }

  size_t slot = 0;
  for (Controller& controller : controllers_) {
    port.services.push_back(cm.manager().serve(
        description_.controller_guid(++slot),
        std::bind_front(&IoUnit::log_in, this, std::ref(port), std::ref(controller))));
  }
  if (const Result<> done = announce_unit(cm, true); !done) {
    return fail(done.error().code, "--disk: cannot set IsDeviceManagementSupported: {}",
                done.error().message);
  }
  return {};
}

void IoUnit::log_in(Port& port, Controller& controller, mad::cm::Connection::Handle connection) {
  if (connection->service() != mad::cm::Service::kRc) {
    explain(port, controller, "refused a login, because its connection is not RC");
    (void)connection->reject(mad::cm::Reason::kInvalidServiceType);
    return;
  }
  const ConstBytes request = connection->remote().private_data;
  const auto reject = [&](srp::Rejection reason, std::string_view cause) {
    explain(port, controller, fmt::format("refused a login, because {}", cause));
    (void)connection->reject(mad::cm::Reason::kConsumer, srp::encode_rejection(request, reason));
  };
  auto login = controller.target->consider(request);
  if (login && connection->initiator_depth() == 0)
    login = std::unexpected(srp::Rejection::kUnableToEstablish);
  if (!login) return reject(login.error(), why_rejected(login.error()));
  if (const Result<> added = add_session(port, controller, *login, connection); !added)
    reject(srp::Rejection::kInsufficientResources, added.error().message);
}

Result<> IoUnit::add_session(Port& port, Controller& controller, const srp::Login& login,
                             mad::cm::Connection::Handle& connection) {
  if (!controller.thread) controller.thread = TRY(DiskThread::start(loop_, controller.file));
  auto session = TRY(LoginSession::accept(
      {loop_, port.cm, *port.pd, *controller.target, *controller.thread,
       [&port, &controller](std::string_view cause) { explain(port, controller, cause); },
       [&controller](LoginSession& ended) { controller.sessions.erase(&ended); }},
      login, connection));
  const LoginSession* key = session.get();
  controller.sessions[key] = std::move(session);
  return {};
}

void IoUnit::explain(const Port& port, const Controller& controller, std::string_view cause) {
  port.cm.hca().explain(fmt::format("disk {}: {}", printable(controller.file.path()), cause));
}

}  // namespace uhca::daemon::storage
