// Netlink's wire format: a Query is one message from a program, and a Message is one to it.
#pragma once

#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>

#include <concepts>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "base/result.h"
#include "base/types.h"

namespace uhca::netlink {

class Query {
 public:
  // Removes the first message from a datagram. If its length is wrong, that is all of the datagram.
  static Query take(ConstBytes& datagram, u32 port_id);

  const nlmsghdr& header() const { return header_; }
  u32 port_id() const { return port_id_; }  // It is the address of the program's socket.
  bool is_whole() const { return whole_; }
  bool is_dump() const { return (header_.nlmsg_flags & NLM_F_DUMP) != 0; }

  bool has(rdma_nldev_attr type) const { return attributes_.contains(type); }
  // Fails unless the query has the attribute, and its value has 32 bits.
  Result<u32> number(rdma_nldev_attr type) const;

 private:
  nlmsghdr header_{};
  u32 port_id_ = 0;
  bool whole_ = false;
  std::map<u16, std::optional<u32>> attributes_;
};

class Message {
 public:
  // Programs receive into one page. An attribute that would not fit in it is left out.
  static constexpr size_t kMaxBytes = 4096;

  explicit Message(const Query& query) : Message(query, query.header().nlmsg_type) {}
  static Message end_of_dump(const Query& query);
  static Message acknowledgement(const Query& query, int error);

  void put(rdma_nldev_attr type, ConstBytes value);
  void put(rdma_nldev_attr type, std::string_view text);
  // The reader checks each number's size, so the caller has to name the type.
  template <std::unsigned_integral T>
  void put(rdma_nldev_attr type, std::type_identity_t<T> value) {
    put(type, bytes_of(value));
  }
  // What `fill` puts goes inside the attribute.
  void nest(rdma_nldev_attr type, const std::function<void()>& fill);

  ConstBytes bytes() const;

 private:
  Message(const Query& query, u16 type);
  nlmsghdr* header() { return reinterpret_cast<nlmsghdr*>(buffer_.data()); }

  std::vector<u8> buffer_;
};

// Each call adds the next few messages of an answer, and takes little enough time that the daemon
// can serve others in between. It returns true once the answer is complete.
using Answer = std::function<Result<bool>(std::vector<Message>&)>;

}  // namespace uhca::netlink
