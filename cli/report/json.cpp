#include "cli/report/json.h"

#include "cli/report/render.h"

namespace uhca::cli {

std::string render_json(const status::Report& report) { return to_json(report); }

}  // namespace uhca::cli
