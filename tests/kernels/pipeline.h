// Writing and reading chains of dataset ops.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "muster/engine/support/dataset.h"
#include "muster/engine/support/engine.h"
#include "muster/kernels/standard_ops.h"
#include "muster/values/support/sequence_writer.h"
#include "tests/support/status.h"

namespace muster::testing {

using Element = std::vector<Tensor>;

struct Pipeline {
  Pipeline(std::string op, const std::vector<Tensor>& inputs, Attrs attrs = {}) {
    Append(std::move(op), {}, inputs, std::move(attrs));
  }

  // With one more stage, whose further inputs are given.
  Pipeline Then(std::string op, const std::vector<Tensor>& inputs = {}) && {
    Append(std::move(op), {last}, inputs, {});
    return std::move(*this);
  }
  Pipeline Then(std::string op, const std::vector<Tensor>& inputs = {}) const& {
    return Pipeline(*this).Then(std::move(op), inputs);
  }

  Sequence ToSequence() const { return internal::SequenceWriter(writer).Finish(last, {}); }

  internal::SequenceWriter writer;
  std::string last;

 private:
  void Append(std::string op, std::vector<std::string> names, const std::vector<Tensor>& inputs,
              Attrs attrs) {
    for (const Tensor& input : inputs) names.push_back(writer.Bind(input));
    last = writer.Add(std::move(op), std::move(names), std::move(attrs));
  }
};

// One call, in which it reads sequences to their end.
struct Reader {
  explicit Reader(std::string data_root = "", CancelToken token = {})
      : engine({.ops = StandardOps(), .data_root = std::move(data_root)}),
        cancel(std::move(token)) {}

  absl::StatusOr<std::vector<Element>> Read(internal::Iterator& iterator) {
    std::vector<Element> elements;
    for (Element element;; elements.push_back(element)) {
      MUSTER_ASSIGN_OR_RETURN(const bool more, iterator.Next(run, element));
      if (!more) return elements;
    }
  }
  absl::StatusOr<std::vector<Element>> Read(const Sequence& sequence) {
    MUSTER_ASSIGN_OR_RETURN(const auto iterator, internal::IterateSequence(sequence, run));
    return Read(*iterator);
  }
  absl::StatusOr<std::vector<Element>> Read(const Pipeline& pipeline) {
    return Read(pipeline.ToSequence());
  }

  internal::Engine engine;
  CancelToken cancel;
  internal::RunContext run{engine, cancel, RandomKey::FromSeed(1)};
};

}  // namespace muster::testing
