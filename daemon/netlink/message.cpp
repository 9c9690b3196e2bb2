#include "daemon/netlink/message.h"

#include <libmnl/libmnl.h>

#include <cstring>
#include <string>

namespace uhca::netlink {

Query Query::take(ConstBytes& datagram, u32 port_id) {
  Query query;
  query.port_id_ = port_id;
  const ConstBytes all = std::exchange(datagram, {});
  std::memcpy(&query.header_, all.data(), std::min(all.size(), sizeof query.header_));
  const size_t length = query.header_.nlmsg_len;
  if (length < sizeof query.header_ || length > all.size()) return query;
  datagram = all.subspan(std::min<size_t>(MNL_ALIGN(length), all.size()));

  // libmnl needs the attributes to be aligned, and the last one to be padded.
  std::vector<u8> body = copy_of(all.first(length).subspan(sizeof query.header_));
  body.resize(MNL_ALIGN(body.size()));
  const u8* end = body.data() + body.size();
  const auto* attribute = reinterpret_cast<const nlattr*>(body.data());
  const auto left = [&] { return static_cast<int>(end - reinterpret_cast<const u8*>(attribute)); };
  for (; mnl_attr_ok(attribute, left()); attribute = mnl_attr_next(attribute)) {
    std::optional<u32>& value = query.attributes_[mnl_attr_get_type(attribute)];
    if (mnl_attr_validate(attribute, MNL_TYPE_U32) == 0) value = mnl_attr_get_u32(attribute);
  }
  query.whole_ = left() == 0;
  return query;
}

Result<u32> Query::number(rdma_nldev_attr type) const {
  const auto found = attributes_.find(type);
  if (found != attributes_.end() && found->second) return *found->second;
  return fail(EINVAL, "the request needs attribute {}, with 32 bits", raw(type));
}

Message::Message(const Query& query, u16 type) : buffer_(kMaxBytes) {
  nlmsghdr* made = mnl_nlmsg_put_header(buffer_.data());
  made->nlmsg_type = type;
  made->nlmsg_flags = query.is_dump() ? NLM_F_MULTI : 0;
  made->nlmsg_seq = query.header().nlmsg_seq;
  made->nlmsg_pid = query.port_id();
}

Message Message::end_of_dump(const Query& query) {
  Message message(query, NLMSG_DONE);
  mnl_nlmsg_put_extra_header(message.header(), sizeof(int));
  return message;
}

Message Message::acknowledgement(const Query& query, int error) {
  Message message(query, NLMSG_ERROR);
  message.header()->nlmsg_flags = NLM_F_CAPPED;  // Only the request's header is quoted.
  const nlmsgerr body{-error, query.header()};
  std::memcpy(mnl_nlmsg_put_extra_header(message.header(), sizeof body), &body, sizeof body);
  return message;
}

void Message::put(rdma_nldev_attr type, ConstBytes value) {
  mnl_attr_put_check(header(), kMaxBytes, type, value.size(), value.data());
}

void Message::put(rdma_nldev_attr type, std::string_view text) {
  mnl_attr_put_strz_check(header(), kMaxBytes, type, std::string(text).c_str());
}

void Message::nest(rdma_nldev_attr type, const std::function<void()>& fill) {
  nlattr* start = mnl_attr_nest_start_check(header(), kMaxBytes, type);
  if (start == nullptr) return;
  start->nla_type = type;  // Linux does not mark RDMA's nests with NLA_F_NESTED.
  fill();
  mnl_attr_nest_end(header(), start);
}

ConstBytes Message::bytes() const {
  return ConstBytes(buffer_).first(from_bytes<nlmsghdr>(buffer_).nlmsg_len);
}

}  // namespace uhca::netlink
