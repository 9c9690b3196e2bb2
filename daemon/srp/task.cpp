#include "daemon/srp/task.h"

namespace uhca::daemon::srp {

static_assert(kMostDescriptors * kDescriptorBytes <= kWorkspaceBytes);

// Linux does not look at a command's response code, so the status must tell of the failure too.
Response invalid_fields(u64 tag) {
  return {tag, scsi::Status::kCheckCondition, scsi::kInvalidFieldInInformationUnit,
          ResponseCode::kInvalidFields};
}

Step Task::start(const scsi::Disk& disk, std::optional<scsi::Sense>& attention, Bytes workspace) {
  if (command_.attribute > TaskAttribute::kOrdered) return fail_with(scsi::kInvalidMessage);
  auto plan = scsi::plan_command(disk, command_.lun, command_.cdb, attention);
  if (!plan) return fail_with(plan.error());
  plan_ = std::move(*plan);
  workspace_ = workspace;
  length_ = verifies() ? plan_.length : std::min<u64>(plan_.length, buffer().length);
  // A write that lacks some of its data writes none.
  if (writes() && length_ < plan_.length) {
    Response response = fail_with(scsi::kInvalidFieldInInformationUnit);
    response.out_residual = -static_cast<std::int64_t>(plan_.length - length_);
    return response;
  }
  const std::optional<Descriptor>& table = buffer().table;
  if (!table || length_ == 0 || verifies()) return start_piece();
  awaited_ = Awaited::kTable;
  piece_ = workspace_.first(table->length);
  return Transfer{.ranges = {*table}, .memory = piece_};
}

Step Task::resume(int error) {
  if (error != 0) return fail_with(scsi::sense_of_error(error, !writes() && done_ < length_));
  if (awaited_ == Awaited::kTable)
    return buffer().take_table(piece_) ? start_piece() : invalid_fields(command_.tag);
  if (awaited_ == Awaited::kFile) return writes() || verifies() ? end_piece() : transfer();
  if (awaited_ == Awaited::kFlush) return start_piece();
  if (!unmoved_.empty()) return transfer();
  return writes() ? access_file() : end_piece();
}

Step Task::start_piece() {
  if (done_ == length_ && plan_.flushes) {
    plan_.flushes = false;
    awaited_ = Awaited::kFlush;
    return FileAccess{FileAccess::Kind::kFlush};
  }
  if (done_ == length_) {
    Response response = end(scsi::Status::kGood);
    if (length_ < plan_.length)
      response.in_residual = -static_cast<std::int64_t>(plan_.length - length_);
    return response;
  }
  piece_ = unmoved_ = workspace_.first(std::min<u64>(length_ - done_, workspace_.size()));
  const bool answers = plan_.action == scsi::Plan::Action::kAnswer;
  if (!answers && !writes()) return access_file();
  const std::vector<u8>& at_hand = answers ? plan_.answer : command_.out.immediate;
  if (at_hand.empty()) return transfer();
  std::copy_n(at_hand.begin() + done_, piece_.size(), piece_.begin());
  return answers ? transfer() : access_file();
}

Step Task::end_piece() {
  done_ += piece_.size();
  return start_piece();
}

Step Task::transfer() {
  Transfer step{.to_initiator = !writes()};
  size_t moved = 0;
  while (moved < unmoved_.size() && step.ranges.size() < kMostRangesInAStep) {
    Descriptor& rest = buffer().ranges.at(range_);
    const u32 length = std::min<u64>(rest.length, unmoved_.size() - moved);
    if (length > 0) step.ranges.push_back({rest.address, rest.key, length});
    moved += length;
    rest.address += length;
    rest.length -= length;
    if (rest.length == 0) ++range_;
  }
  step.memory = unmoved_.first(moved);
  unmoved_ = unmoved_.subspan(moved);
  awaited_ = Awaited::kTransfer;
  return step;
}

Step Task::access_file() {
  awaited_ = Awaited::kFile;
  return FileAccess{writes() ? FileAccess::Kind::kWrite : FileAccess::Kind::kRead,
                    plan_.offset + done_, piece_};
}

Response Task::end(scsi::Status status, std::optional<scsi::Sense> sense) const {
  const auto unused = [this](const DataBuffer& buffer, bool is_used) {
    return static_cast<std::int64_t>(buffer.length - (is_used ? done_ : 0));
  };
  return {.tag = command_.tag,
          .status = status,
          .sense = sense,
          .out_residual = unused(command_.out, writes()),
          .in_residual = unused(command_.in, !writes() && !verifies())};
}

Response Task::fail_with(const scsi::Sense& sense) const {
  return end(scsi::Status::kCheckCondition, sense);
}

}  // namespace uhca::daemon::srp
