// What tasks say to each other. muster/proto/cluster_service.proto explains each message.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "muster/cluster/internal/part.h"
#include "muster/cluster/internal/roster.h"

namespace muster::cluster::internal {

using Wires = std::vector<std::pair<Wire, Tensor>>;

struct Hello {
  std::string session;
  int from = 0;
  int to = 0;
  std::vector<Member> members;
  bool isolated = false;
  // Only the master has this, and it is not sent: its links then say
  // ConnectOptions::for_another_user.
  bool for_another_user = false;
};

struct Registration {
  uint64_t program = 0;
  Part part;
};

struct ForgetProgram {
  uint64_t program = 0;
};

struct StepId {
  uint64_t step = 0;
  uint64_t program = 0;
  RandomKey key;
};

struct Data {
  struct Timing {
    size_t segment = 0;
    int64_t start_nanos = 0;
    int64_t nanos = 0;
  };

  StepId id;
  Wires wires;
  bool done = false;
  absl::Status failure;
  std::vector<Timing> timings;
};

struct AbortStep {
  uint64_t step = 0;
};

struct FunctionCall {
  int device = 0;  // Among those of the task that is called.
  Digest digest;
  std::optional<Graph> function;
  std::vector<Tensor> arguments;
  RandomKey key;
  int depth = 0;
};

struct CancelRequest {
  uint64_t request = 0;
};

struct ResetState {
  std::vector<std::string> containers;
};

struct Goodbye {};

struct LinkLost {
  int member = 0;
  absl::Status failure;
};

struct Answer {
  absl::Status failure;
  std::vector<Tensor> results;
  int cpus = 0;
  bool needs_function = false;
  bool has_gpu = false;
};

struct Frame {
  using Body = std::variant<Hello, Census, Registration, ForgetProgram, Data, AbortStep,
                            FunctionCall, CancelRequest, ResetState, Goodbye, LinkLost, Answer>;
  Body body;
  uint64_t request = 0;
};

}  // namespace muster::cluster::internal
