#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "muster/cluster/internal/host.h"
#include "muster/cluster/internal/part.h"

namespace muster::cluster::internal {

size_t BytesOf(std::span<const Tensor> tensors);

// A segment with its plan. Safe on any thread.
class LoadedSegment {
 public:
  LoadedSegment(Segment segment, bool has_branches, size_t first_argument);

  const Segment& segment() const { return segment_; }

  // Where its arguments start among those of the whole part.
  size_t first_argument() const { return first_argument_; }

  absl::Status Compile(Host& host);

  // Whether it is likely to take less time than handing it to another thread would. Such a segment
  // never waits, and has been timed on arguments that were as large.
  bool IsQuick(std::span<const Tensor> arguments) const;
  void NoteDuration(size_t argument_bytes, int64_t nanos) const;

  // The arguments may hold foreign handles.
  absl::Status Run(Host& host, RunSite site, const CancelToken& cancel, const RandomKey& key,
                   std::span<Tensor> arguments, std::span<Tensor> results) const;

 private:
  absl::StatusOr<std::shared_ptr<const Plan>> MakePlan(Engine& engine) const;

  const Segment segment_;
  const bool has_branches_;
  const size_t first_argument_;
  bool brief_ = false;
  bool always_forwards_ = false;
  std::shared_ptr<const Plan> plan_;

  mutable std::atomic<int> quick_runs_ = 0;      // In a row.
  mutable std::atomic<size_t> quick_bytes_ = 0;  // The largest arguments of those.
  mutable std::once_flag forwarding_once_;
  mutable absl::StatusOr<std::shared_ptr<const Plan>> forwarding_plan_;
};

// A task's part of a kind of step, ready to run any number of times at once.
struct LoadedPart {
  struct Reading {
    size_t segment;
    size_t argument;  // Among those of the whole part.
  };

  static absl::StatusOr<std::shared_ptr<const LoadedPart>> Load(Part part, Host& host);

  std::deque<LoadedSegment> segments;
  absl::flat_hash_map<Wire, std::vector<Reading>> readings;
  size_t num_arguments = 0;
  bool traced = false;
};

}  // namespace muster::cluster::internal
