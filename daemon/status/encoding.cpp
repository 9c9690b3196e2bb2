// A report's two forms. Both are written straight from the structures: building a JSON document of
// a large fabric's million fields takes seconds. nlohmann-json, which is slow to compile, is
// included only here.
#include <algorithm>
#include <concepts>
#include <nlohmann/json.hpp>
#include <utility>

#include "daemon/status/report.h"

namespace uhca::status {
namespace {

// Declares for_each_field(object, visit), which calls visit(name, member) for each.
#define VISIT_FIELD(name) visit(#name, object.name);
#define FIELDS(Type, ...)                                  \
  template <class Object>                                  \
    requires std::same_as<const Object, const Type>        \
  void for_each_field(Object& object, const auto& visit) { \
    NLOHMANN_JSON_PASTE(VISIT_FIELD, __VA_ARGS__)          \
  }
FIELDS(Peer, node, port)
FIELDS(Port, number, state, physical_state, lid, lmc, sm_lid, is_sm, rate, peer, fault, sent_bytes,
       sent_packets, received_bytes, received_packets, errors)
FIELDS(Device, name, pci_address, firmware, celsius, healthy, failure, firmware_pages, objects,
       firmware_objects)
FIELDS(Node, name, kind, guid, elsewhere, addresses, devices, ports)
FIELDS(WorkQueue, size, posted, consumed, depth)
FIELDS(Qp, number, type, state, port, remote_lid, remote_qp, send_queue, receive_queue, srq,
       send_cq, receive_cq, next_send_psn, next_receive_psn)
FIELDS(Cq, number, size, completions)
FIELDS(Srq, number, xrc, size, limit)
FIELDS(Mr, key, address, length, access, backing)
FIELDS(Client, id, pid, program, node, device, objects, qps, cqs, srqs, mrs)
FIELDS(Explanation, time, node, pid, cause)
FIELDS(SubnetManager, kind, lid, node)
FIELDS(Report, version, directory, daemon_pid, software, subnet_manager, nodes, clients,
       explanations)
#undef FIELDS
#undef VISIT_FIELD

template <class T>
concept Scalar = std::is_arithmetic_v<T>;
using Counts = std::map<std::string, u64>;

bool needs_no_escape(std::string_view text) {
  return std::ranges::all_of(
      text, [](u8 byte) { return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\'; });
}

std::string json_string(const std::string& text) {
  if (needs_no_escape(text)) return '"' + text + '"';
  return nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/true,
                                   nlohmann::json::error_handler_t::replace);
}

std::string as_utf8(const std::string& bytes) {
  if (needs_no_escape(bytes)) return bytes;
  return nlohmann::json::parse(json_string(bytes)).get<std::string>();
}

class JsonWriter {
 public:
  std::string take() { return std::move(text_); }

  template <Scalar T>
  void write(const T& value) {
    text_ += fmt::format("{}", value);
  }

  void write(const std::string& text) { text_ += json_string(text); }

  template <class T>
  void write(const std::optional<T>& value) {
    if (value) return write(*value);
    text_ += "null";
  }

  template <class T>
  void write(const std::vector<T>& list) {
    open('[');
    for (const T& item : list) {
      start_item();
      write(item);
    }
    close(']');
  }

  void write(const Counts& counts) {
    open('{');
    for (const auto& [name, count] : counts) write_member(name, count);
    close('}');
  }

  template <class Object>
  void write(const Object& object) {
    open('{');
    for_each_field(object, [&](const char* name, const auto& value) { write_member(name, value); });
    close('}');
  }

 private:
  void write_member(const std::string& name, const auto& value) {
    start_item();
    write(name);
    text_ += ": ";
    write(value);
  }

  void open(char bracket) {
    text_ += bracket;
    indent_ += 2;
    empty_ = true;
  }

  void start_item() {
    text_ += std::exchange(empty_, false) ? "\n" : ",\n";
    text_.append(indent_, ' ');
  }

  void close(char bracket) {
    indent_ -= 2;
    if (!std::exchange(empty_, false)) text_.append("\n").append(indent_, ' ');
    text_ += bracket;
  }

  std::string text_;
  size_t indent_ = 0;
  bool empty_ = false;  // the innermost list or object, so far
};

// Numbers are in this machine's byte order, and whatever has a size starts with it.
class Packer {
 public:
  std::vector<u8> take() { return std::move(bytes_); }

  template <Scalar T>
  void pack(const T& value) {
    bytes_.insert(bytes_.end(), bytes_of(value).begin(), bytes_of(value).end());
  }

  void pack(const std::string& text) {
    const std::string valid = as_utf8(text);
    pack<u32>(valid.size());
    bytes_.insert(bytes_.end(), valid.begin(), valid.end());
  }

  template <class T>
  void pack(const std::optional<T>& value) {
    pack(value.has_value());
    if (value) pack(*value);
  }

  template <class T>
  void pack(const std::vector<T>& list) {
    pack<u32>(list.size());
    for (const T& item : list) pack(item);
  }

  void pack(const Counts& counts) {
    pack<u32>(counts.size());
    for (const auto& [name, count] : counts) {
      pack(name);
      pack(count);
    }
  }

  template <class Object>
  void pack(const Object& object) {
    for_each_field(object, [&](const char*, const auto& value) { pack(value); });
  }

 private:
  std::vector<u8> bytes_;
};

// Past the end, everything reads as empty.
class Unpacker {
 public:
  explicit Unpacker(ConstBytes bytes) : rest_(bytes) {}

  bool ended_exactly() const { return !overrun_ && rest_.empty(); }

  template <Scalar T>
  void unpack(T& value) {
    std::ranges::copy(take(sizeof value), writable_bytes_of(value).begin());
  }

  void unpack(bool& value) { value = next<u8>() != 0; }

  void unpack(std::string& text) {
    const ConstBytes bytes = take(next<u32>());
    text.assign(bytes.begin(), bytes.end());
  }

  template <class T>
  void unpack(std::optional<T>& value) {
    if (next<bool>()) value = next<T>();
  }

  template <class T>
  void unpack(std::vector<T>& list) {
    for (u32 left = next<u32>(); left != 0 && !overrun_; --left) unpack(list.emplace_back());
  }

  void unpack(Counts& counts) {
    for (u32 left = next<u32>(); left != 0 && !overrun_; --left) {
      unpack(counts[next<std::string>()]);
    }
  }

  template <class Object>
  void unpack(Object& object) {
    for_each_field(object, [&](const char*, auto& value) { unpack(value); });
  }

 private:
  template <class T>
  T next() {
    T value{};
    unpack(value);
    return value;
  }

  ConstBytes take(size_t size) {
    overrun_ = overrun_ || size > rest_.size();
    if (overrun_) return {};
    return std::exchange(rest_, rest_.subspan(size)).first(size);
  }

  ConstBytes rest_;
  bool overrun_ = false;
};

}  // namespace

std::string format_json(const Report& report) {
  JsonWriter writer;
  writer.write(report);
  return writer.take();
}

std::vector<u8> pack_report(const Report& report) {
  Packer packer;
  packer.pack(report);
  return packer.take();
}

Result<Report> unpack_report(ConstBytes bytes) {
  Unpacker unpacker(bytes);
  Report report;
  unpacker.unpack(report);
  if (unpacker.ended_exactly()) return report;
  return fail(EBADMSG, "cannot read the daemon's report: it may be another build of uhca");
}

}  // namespace uhca::status
