// The findings as people see them.
#pragma once

#include "cli/impact/findings.h"
#include "cli/report/drawing.h"

namespace uhca::impact {

// Unless `all` is set, equal rows are grouped, and a long list keeps its worst rows.
std::string in_words(const Outage& outage, bool all);
std::string in_words(const Ranking& ranking, bool all);

cli::Colouring in_colours(const Outage& outage, const status::Report& report);
cli::Colouring in_colours(const Ranking& ranking, const status::Report& report);

}  // namespace uhca::impact
