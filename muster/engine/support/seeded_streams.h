// The state of random ops that have a seed of their own, where they draw TensorFlow's numbers.
#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "muster/base/support/mix.h"
#include "muster/engine/support/run_context.h"

namespace muster::internal {

// How far each op has got in the stream of its seeds. A dataset's iterator has one of these, and so
// has each device of a cluster session. It has an entry for each node that has drawn.
class SeededStreams final : public Object {
 public:
  // In blocks of the generator, from 0.
  uint64_t& PositionOf(uint64_t node) { return positions_[Mix(input_, node)]; }

 private:
  friend class ReadingInput;

  uint64_t input_ = 0;  // A hash of the inputs through which the iterator is reading.
  std::map<uint64_t, uint64_t> positions_;
};

// A stage with several inputs holds one of these while it reads from one. TensorFlow copies a
// dataset for each use, so in zip(data, data) both sides draw the same numbers, and do not take
// turns at one stream.
class ReadingInput {
 public:
  ReadingInput(RunContext& run, uint64_t index) : streams_(run.seeded_streams) {
    if (streams_ != nullptr) outer_ = std::exchange(streams_->input_, Mix(streams_->input_, index));
  }
  ReadingInput(const ReadingInput&) = delete;
  ReadingInput& operator=(const ReadingInput&) = delete;
  ~ReadingInput() {
    if (streams_ != nullptr) streams_->input_ = outer_;
  }

 private:
  SeededStreams* streams_;
  uint64_t outer_ = 0;
};

// Has the run draw from these streams until the end of the scope.
class UsingStreams {
 public:
  UsingStreams(RunContext& run, SeededStreams* streams)
      : run_(run), outer_(std::exchange(run.seeded_streams, streams)) {}
  UsingStreams(const UsingStreams&) = delete;
  UsingStreams& operator=(const UsingStreams&) = delete;
  ~UsingStreams() { run_.seeded_streams = outer_; }

 private:
  RunContext& run_;
  SeededStreams* outer_;
};

}  // namespace muster::internal
