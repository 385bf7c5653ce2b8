// A timeline in the forms that people read.
#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

#include "muster/base/support/timeline.h"

namespace muster::internal {

// Writes Chrome's JSON trace format, which Perfetto opens. Times count from `start`, and
// `process` names the spans that have no worker. The caller checks the file for errors.
void WriteTrace(Timeline::Contents contents, int64_t start, std::string_view process,
                std::FILE* file);

// The lines of a table of the ops that took longest. None if no op ran.
std::vector<std::string> SummariseOps(const Timeline::Contents& contents);

}  // namespace muster::internal
