#include "muster/tools/flags/limit_flags.h"

#include "muster/base/status.h"
#include "muster/tools/flags/flag_values.h"

namespace muster::internal {
namespace {

constexpr Flag::Range kPositive = {1, 1e15};

}  // namespace

std::vector<Flag> LimitFlags::After(std::vector<Flag> flags) {
  const std::vector<Flag> own = {
      {"--max-memory", &memory_,
       "This process's memory, as in 4G; by default 90% of its cgroup's or the machine's"},
      {"--max-tensor", &tensor_, "The size of one tensor"},
      {"--max-nesting", &limits_.max_nesting, "Levels of a type, value or computation"},
      {"--max-tuple-elements", &limits_.max_tuple_elements, "A tuple's elements in all"},
      {"--max-graph-nodes", &limits_.max_graph_nodes, "A graph's nodes, calls inlined"},
      {"--max-call-depth", &limits_.max_call_depth, "Functions and loops inside one another"},
      {"--max-clients", &limits_.max_clients, "The clients of a computation"},
      {"--max-endless-seconds", &limits_.max_endless_seconds,
       "How long a reduction reads a dataset that is known to be endless"}};
  return Joined({std::move(flags), Grouped("Limits", own)});
}

absl::Status LimitFlags::Apply() {
  if (memory_) {
    MUSTER_ASSIGN_OR_RETURN(limits_.max_memory_bytes, ParseBytes("--max-memory", *memory_));
  }
  MUSTER_ASSIGN_OR_RETURN(limits_.max_tensor_bytes, ParseBytes("--max-tensor", tensor_));
  return SetLimits(limits_);
}

std::vector<Flag> ServerLimitFlags::After(std::vector<Flag> flags) {
  const std::vector<Flag> own = {
      {"--max-sessions", &sessions_,
       Concat("Live sessions; by default ", options_.max_sessions, ", and ",
              options_.max_tff_sessions, " of TFF's"),
       kPositive},
      {"--max-session-values", &options_.max_values_per_session, "The live values of a session",
       kPositive},
      {"--max-session-bytes", &session_, "The live values that were sent to a session"},
      {"--max-value", &value_, "A value that comes in chunks"},
      {"--max-calls", &options_.max_calls, "Calls in flight", kPositive}};
  return Joined({std::move(flags), Grouped("Limits", own)});
}

absl::Status ServerLimitFlags::Apply() {
  if (sessions_) options_.max_sessions = options_.max_tff_sessions = *sessions_;
  MUSTER_ASSIGN_OR_RETURN(options_.max_value_bytes, ParseBytes("--max-value", value_));
  MUSTER_ASSIGN_OR_RETURN(options_.max_bytes_per_session,
                          ParseBytes("--max-session-bytes", session_));
  return absl::OkStatus();
}

}  // namespace muster::internal
