#include "daemon/srp/information_units.h"

#include <cstdlib>

#include "base/field.h"

namespace uhca::daemon::srp {
namespace {

template <unsigned Byte, unsigned Length>
using IuField = Field<Byte * 8, Length * 8>;

enum class IuType : u8 {
  kLogin = 0x00,
  kTaskManagement = 0x01,
  kCommand = 0x02,
  kInitiatorLogout = 0x03,
  kCreditResponse = 0x41,
  kEventResponse = 0x42,
  kTargetLogout = 0x80,
  kAcceptance = 0xc0,
  kResponse = 0xc1,
  kRejection = 0xc2,
};

struct Iu {
  static constexpr size_t kBytes = 16;
  using Type = IuField<0, 1>;
  using CreditsOrReason = IuField<4, 4>;  // Only the target's IUs have this.
  using Tag = IuField<8, 8>;
};

// A login, its acceptance and its rejection all begin like this.
struct LoginIu {
  static constexpr size_t kBytes = 64;
  static constexpr u32 kDirectAndIndirect = 0x06;
  using LongestRequest = IuField<16, 4>;
  using LongestResponse = IuField<20, 4>;
  using Formats = IuField<24, 2>;
  using Immediate = Field<26 * 8, 1>;
  using Multichannel = Field<26 * 8 + 6, 2>;
  using ImmediateOffset = IuField<28, 2>;
  using Initiator = Section<32 * 8, 128>;
  using Target = Section<48 * 8, 128>;
};

// This is a command, or a request for task management.
struct TaskIu {
  static constexpr size_t kBytes = 48;
  using OutFormat = Field<40, 4>;
  using InFormat = Field<44, 4>;
  using OutCount = IuField<6, 1>;
  using InCount = IuField<7, 1>;
  using Lun = IuField<20, 8>;
  using Attribute = Field<29 * 8 + 5, 3>;
  using Function = IuField<30, 1>;
  using MoreCdbWords = Field<31 * 8, 6>;
  using Cdb = Section<32 * 8, 128>;
  using TaskTag = IuField<32, 8>;
};

struct ResponseIu {
  static constexpr size_t kBytes = 36;
  using InUnder = Field<18 * 8 + 2, 1>;
  using InOver = Field<18 * 8 + 3, 1>;
  using OutUnder = Field<18 * 8 + 4, 1>;
  using OutOver = Field<18 * 8 + 5, 1>;
  using HasSense = Field<18 * 8 + 6, 1>;
  using HasCode = Field<18 * 8 + 7, 1>;
  using Status = IuField<19, 1>;
  using OutResidual = IuField<20, 4>;
  using InResidual = IuField<24, 4>;
  using SenseLength = IuField<28, 4>;
  using CodeLength = IuField<32, 4>;
};

enum BufferFormat : u8 { kNoBuffer, kDirect, kIndirect, kImmediate };

std::vector<u8> start_iu(IuType type, size_t size, u32 credits_or_reason, u64 tag) {
  std::vector<u8> iu(size);
  Iu::Type::set(iu, type);
  Iu::CreditsOrReason::set(iu, credits_or_reason);
  Iu::Tag::set(iu, tag);
  return iu;
}

Descriptor descriptor_at(ConstBytes bytes) {
  return {IuField<0, 8>::get(bytes), IuField<8, 4>::get(bytes), IuField<12, 4>::get(bytes)};
}

// Gives the room that a buffer's description takes in a command.
size_t description_bytes(u32 format, u32 count) {
  return std::array<size_t, 4>{0, kDescriptorBytes, 20 + count * kDescriptorBytes, 4}.at(format);
}

// An indirect buffer has the descriptor of a table, the total length, and as much of the table as
// the initiator chose to copy.
std::optional<DataBuffer> parse_buffer(u32 format, ConstBytes description) {
  if (format == kNoBuffer) return DataBuffer{};
  if (format == kImmediate) return DataBuffer{.length = IuField<0, 4>::get(description)};
  const Descriptor first = descriptor_at(description);
  if (format == kDirect) return DataBuffer{.length = first.length, .ranges = {first}};

  DataBuffer buffer{.length = IuField<16, 4>::get(description), .table = first};
  const ConstBytes copied = description.subspan(20);
  if (first.length % kDescriptorBytes != 0 || first.length > kMostDescriptors * kDescriptorBytes ||
      copied.size() > first.length || (copied.size() == first.length && !buffer.take_table(copied)))
    return std::nullopt;
  return buffer;
}

Request parse_command(ConstBytes iu, const Login& login) {
  const u32 out_format = TaskIu::OutFormat::get(iu);
  const u32 in_format = TaskIu::InFormat::get(iu);
  if (out_format > (login.immediate_offset ? kImmediate : kIndirect))
    return LogoutReason::kUnsupportedOutFormat;
  if (in_format > kIndirect) return LogoutReason::kUnsupportedInFormat;
  const size_t out_start = TaskIu::kBytes + 4 * TaskIu::MoreCdbWords::get(iu);
  const size_t in_start = out_start + description_bytes(out_format, TaskIu::OutCount::get(iu));
  const size_t end = in_start + description_bytes(in_format, TaskIu::InCount::get(iu));
  if (end > iu.size()) return LogoutReason::kInvalidLength;

  const u64 tag = Iu::Tag::get(iu);
  auto out = parse_buffer(out_format, iu.first(in_start).subspan(out_start));
  auto in = parse_buffer(in_format, iu.first(end).subspan(in_start));
  if (!out || !in) return InvalidCommand{tag};
  if (out_format == kImmediate) {
    const size_t start = *login.immediate_offset;
    if (start < end || start + out->length > iu.size()) return LogoutReason::kInvalidLength;
    out->immediate = copy_of(iu.subspan(start, out->length));
  }
  return Command{.tag = tag,
                 .lun = TaskIu::Lun::get(iu),
                 .attribute = static_cast<TaskAttribute>(TaskIu::Attribute::get(iu)),
                 .cdb = from_bytes<scsi::Cdb>(TaskIu::Cdb::of(iu)),
                 .out = std::move(*out),
                 .in = std::move(*in)};
}

template <class Under, class Over, class Count>
void put_residual(Bytes iu, std::int64_t residual) {
  Under::set(iu, residual > 0);
  Over::set(iu, residual < 0);
  Count::set(iu, std::min<u64>(std::abs(residual), Count::kMax));
}

}  // namespace

std::expected<Login, Rejection> parse_login(ConstBytes request) {
  using enum Rejection;
  if (request.size() < LoginIu::kBytes || Iu::Type::get(request) != raw(IuType::kLogin))
    return std::unexpected(kUnableToEstablish);
  Login login{.tag = Iu::Tag::get(request),
              .initiator = from_bytes<PortId>(LoginIu::Initiator::of(request)),
              .target = from_bytes<PortId>(LoginIu::Target::of(request)),
              .longest_request = LoginIu::LongestRequest::get(request),
              .keeps_other_channels = LoginIu::Multichannel::get(request) == 1};
  // Linux's target too has this one reason for both ends of the range.
  if (login.longest_request < LoginIu::kBytes || login.longest_request > kLongestRequest)
    return std::unexpected(kRequestTooLong);
  if ((LoginIu::Formats::get(request) & ~LoginIu::kDirectAndIndirect) != 0)
    return std::unexpected(kUnsupportedFormat);
  if (LoginIu::Multichannel::get(request) > 1) return std::unexpected(kMultichannelUnsupported);
  const u16 offset = LoginIu::ImmediateOffset::get(request);
  if (LoginIu::Immediate::get(request) != 0 && offset < login.longest_request &&
      offset >= TaskIu::kBytes + description_bytes(kImmediate, 0)) {
    login.immediate_offset = offset;
  }
  return login;
}

std::vector<u8> encode_acceptance(const Login& login, OtherChannels others) {
  std::vector<u8> iu = start_iu(IuType::kAcceptance, 52, kCredits, login.tag);
  LoginIu::LongestRequest::set(iu, login.longest_request);
  LoginIu::LongestResponse::set(iu, kLongestResponse);
  LoginIu::Formats::set(iu, LoginIu::kDirectAndIndirect);
  LoginIu::Immediate::set(iu, login.immediate_offset.has_value());
  LoginIu::Multichannel::set(iu, others);
  return iu;
}

std::vector<u8> encode_rejection(ConstBytes request, Rejection reason) {
  std::vector<u8> iu = start_iu(IuType::kRejection, 32, raw(reason), Iu::Tag::get(request));
  LoginIu::Formats::set(iu, LoginIu::kDirectAndIndirect);
  return iu;
}

bool DataBuffer::take_table(ConstBytes bytes) {
  table.reset();
  u64 sum = 0;
  for (; bytes.size() >= kDescriptorBytes; bytes = bytes.subspan(kDescriptorBytes))
    sum += ranges.emplace_back(descriptor_at(bytes)).length;
  return sum == length;
}

Request parse_request(ConstBytes request, const Login& login) {
  if (request.size() < Iu::kBytes || request.size() > login.longest_request)
    return LogoutReason::kInvalidLength;
  switch (static_cast<IuType>(Iu::Type::get(request))) {
    case IuType::kCommand:
      return parse_command(request, login);
    case IuType::kTaskManagement:
      if (request.size() < TaskIu::kBytes) return LogoutReason::kInvalidLength;
      return TaskManagement{Iu::Tag::get(request), TaskIu::Lun::get(request),
                            static_cast<TaskManagement::Function>(TaskIu::Function::get(request)),
                            TaskIu::TaskTag::get(request)};
    case IuType::kInitiatorLogout:
      return InitiatorLogout{};
    case IuType::kCreditResponse:
    case IuType::kEventResponse:
      return LogoutReason::kUnaskedResponse;
    default:
      return LogoutReason::kInvalidType;
  }
}

std::vector<u8> Response::encode(u32 credits) const {
  using R = ResponseIu;
  std::vector<u8> iu = start_iu(IuType::kResponse, R::kBytes, credits, tag);
  R::Status::set(iu, status);
  put_residual<R::OutUnder, R::OutOver, R::OutResidual>(iu, out_residual);
  put_residual<R::InUnder, R::InOver, R::InResidual>(iu, in_residual);
  if (code) {
    R::HasCode::set(iu, true);
    R::CodeLength::set(iu, sizeof(be32));
    append(iu, bytes_of(be32(raw(*code))));
  }
  if (sense) {
    const std::vector<u8> data = sense->encode();
    R::HasSense::set(iu, true);
    R::SenseLength::set(iu, data.size());
    append(iu, data);
  }
  return iu;
}

std::vector<u8> encode_logout(LogoutReason reason) {
  return start_iu(IuType::kTargetLogout, Iu::kBytes, raw(reason), 0);
}

}  // namespace uhca::daemon::srp
