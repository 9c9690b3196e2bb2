// The one file that includes nlohmann-json, which is slow to compile.
#include <nlohmann/json.hpp>

#include "daemon/status/report.h"

template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& out, const std::optional<T>& value) {
    if (value) out = *value;
  }
  static void from_json(const json& in, std::optional<T>& value) {
    if (!in.is_null()) value = in.get<T>();
  }
};

namespace uhca::status {

#define JSON_FIELDS NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE
JSON_FIELDS(Peer, node, port)
JSON_FIELDS(Port, number, state, physical_state, lid, lmc, sm_lid, is_sm, rate, peer, fault,
            sent_bytes, sent_packets, received_bytes, received_packets, errors)
JSON_FIELDS(Device, name, pci_address, firmware, celsius, healthy, failure, firmware_pages, objects)
JSON_FIELDS(Node, name, kind, guid, elsewhere, addresses, devices, ports)
JSON_FIELDS(WorkQueue, size, posted, consumed, depth)
JSON_FIELDS(Qp, number, type, state, port, remote_lid, remote_qp, send_queue, receive_queue, srq,
            send_cq, receive_cq, next_send_psn, next_receive_psn)
JSON_FIELDS(Cq, number, size, completions)
JSON_FIELDS(Srq, number, xrc, size, limit)
JSON_FIELDS(Mr, key, address, length, access, backing)
JSON_FIELDS(Client, id, pid, program, node, device, objects, qps, cqs, srqs, mrs)
JSON_FIELDS(Explanation, time, node, pid, cause)
JSON_FIELDS(SubnetManager, kind, lid, node)
JSON_FIELDS(Report, version, directory, daemon_pid, software, subnet_manager, nodes, clients,
            explanations)
#undef JSON_FIELDS

std::string format_report(const Report& report, JsonStyle style) {
  return nlohmann::json(report).dump(style == JsonStyle::kIndented ? 2 : -1, ' ',
                                     /*ensure_ascii=*/true,
                                     nlohmann::json::error_handler_t::replace);
}

Result<Report> parse_report(std::string_view json) {
  try {
    return nlohmann::json::parse(json).get<Report>();
  } catch (const nlohmann::json::exception& error) {
    return fail(EBADMSG, "cannot read the daemon's report: {}", error.what());
  }
}

}  // namespace uhca::status
