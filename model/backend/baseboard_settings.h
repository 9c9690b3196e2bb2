// The settings of `uhca node set` for sensors, fans, power supplies and the LED, and the words in
// which the user hears of their alarms.
#pragma once

#include "model/network/fabric.h"
#include "software/backend.h"

namespace uhca::model {

using BaseboardChange = std::function<void(Baseboard&)>;

// Gives an empty function if `name` is not one of these settings.
Result<BaseboardChange> read_baseboard_setting(NodeKind kind, std::string_view name,
                                               std::string_view value);
std::string list_baseboard_settings(NodeKind kind);

std::vector<status::Alarm> describe_alarms(const Baseboard& board);
// Says why the node cannot have power, and what would cure that. It is empty if the node can.
std::string explain_outage(const Baseboard& board);

}  // namespace uhca::model
