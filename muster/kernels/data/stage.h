// What all dataset ops share. An op reads its inputs and gives a Behavior; AddStage wraps that in a
// Stage, which also remembers the node and the inputs, and so can be written back as a graph.
//
// Everything runs on the calling thread: stages that TensorFlow runs in parallel, or ahead, keep
// their order here and add no threads.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "muster/engine/op_table.h"
#include "muster/engine/support/dataset_object.h"

namespace muster::internal {

// The components of one element.
using Element = std::vector<Tensor>;

// Cardinalities that are not counts.
inline constexpr int64_t kEndless = -1;
inline constexpr int64_t kUnknownCount = -2;

using Opener = std::function<std::unique_ptr<Iterator>()>;

struct Behavior {
  // Starts a pass, and with it a pass over each input that is read from the start. It reads
  // nothing.
  Opener open;
  int64_t cardinality = kUnknownCount;
  // If not empty, the elements are just the rows of these tensors, so a batch of them is a view.
  std::vector<Tensor> columns;
  // If set, makes the next pass like the first.
  std::function<void()> rewind;
  // Whether it may end after some elements even if TensorFlow calls it endless.
  bool may_end = false;
};

// The node that makes a stage.
struct StageNode {
  std::string op;
  Attrs attrs;
  Graph library;
};

class Stage;
using StagePtr = std::shared_ptr<const Stage>;

class Stage final : public Dataset {
 public:
  // The longest chain of stages, and the most stages if a shared one counts each time.
  static constexpr int kMaxDepth = 1024;
  static constexpr int64_t kMaxSize = 1 << 20;

  // Fails with RESOURCE_EXHAUSTED beyond those limits. `node` is null for a stage that no op makes,
  // such as a window; it cannot be written as a graph.
  static absl::StatusOr<std::shared_ptr<Stage>> Make(Behavior behavior,
                                                     std::shared_ptr<const StageNode> node,
                                                     std::vector<Tensor> inputs);

  // A step inside an op that is made of several.
  static StagePtr Inner(Behavior behavior) { return std::make_shared<Stage>(std::move(behavior)); }

  explicit Stage(Behavior behavior) : behavior_(std::move(behavior)) {}
  ~Stage() override;

  std::unique_ptr<Iterator> Iterate() const override;
  // Iterate, for a stage that reads this one as a part of its own pass. Seeded ops then go on from
  // where that iterator has them, and do not start again.
  std::unique_ptr<Iterator> IterateWithin() const;
  bool endless() const override { return cardinality() == kEndless && !behavior_.may_end; }
  absl::StatusOr<Sequence> ToSequence(std::optional<Type> element_type) const override;

  // Rewinds this stage and those before it. TensorFlow rebuilds a dataset for each op that reads
  // all of it, which loses the state that is not kept in a resource.
  void Rewind() const;

  const Behavior& behavior() const { return behavior_; }
  int64_t cardinality() const { return behavior_.cardinality; }
  const StageNode* node() const { return node_.get(); }
  const std::vector<Tensor>& inputs() const { return inputs_; }

 private:
  Behavior behavior_;
  std::shared_ptr<const StageNode> node_;
  std::vector<Tensor> inputs_;
  int depth_ = 1;
  int64_t size_ = 1;
};

absl::StatusOr<StagePtr> ReadStage(const Tensor& tensor);

// A stage's pass over one of its inputs. Every step checks for cancellation, and the end is final.
// A dataset that is met only at run time is read through Stage::IterateWithin, which bounds the
// stack.
class Cursor {
 public:
  Cursor() = default;  // At its end.
  Cursor(const StagePtr& input) : Cursor(*input) {}
  explicit Cursor(const Stage& input) : iterator_(input.behavior().open()) {}

  absl::StatusOr<bool> Next(RunContext& run, Element& element);

  // Drops that many elements, or gives false if there are fewer.
  absl::StatusOr<bool> Skip(RunContext& run, int64_t count);

  bool ended() const { return iterator_ == nullptr; }

 private:
  std::unique_ptr<Iterator> iterator_;
};

// Opens each pass as `Pass{arguments...}`. Pass is a struct with Iterator's Next method; a StagePtr
// among the arguments becomes a Cursor if the field is one.
template <typename Pass, typename... Arguments>
Opener Passes(Arguments... arguments) {
  struct Adapter final : Iterator {
    explicit Adapter(const Arguments&... fields) : pass{fields...} {}
    absl::StatusOr<bool> Next(RunContext& run, Element& element) override {
      return pass.Next(run, element);
    }
    Pass pass;
  };
  return [... fields = std::move(arguments)]() -> std::unique_ptr<Iterator> {
    return std::make_unique<Adapter>(fields...);
  };
}

// The elements whose components lie in `tensors`, `width` at a time.
Behavior ListOf(std::vector<Tensor> tensors, size_t width);

// The number of rows in each of the tensors, or INVALID_ARGUMENT if they do not have one.
absl::StatusOr<int64_t> CountRows(std::span<const Tensor> columns);

// The rows of tensors that CountRows accepts.
Behavior RowsOf(std::vector<Tensor> columns);

// The input `count` times over; for ever if that is negative.
Behavior Repeated(const StagePtr& input, int64_t count);

// Counts what a stage holds back, as a shuffle or a cache does.
class BufferBudget {
 public:
  static constexpr size_t kMaxBytes = size_t{4} << 30;

  // Fails with RESOURCE_EXHAUSTED beyond the limit.
  absl::Status Hold(std::span<const Tensor> tensors);
  void Release(std::span<const Tensor> tensors);

 private:
  size_t bytes_ = 0;
};

// Adds an op whose one output is a dataset. `inputs` is the left side of its signature.
using StageMaker = std::function<absl::StatusOr<Behavior>(KernelContext&)>;
using StageFactory = std::function<absl::StatusOr<StageMaker>(NodeInfo&)>;
void AddStage(OpTable& ops, std::string name, std::string_view inputs, StageFactory factory);
void AddStage(OpTable& ops, std::string name, std::string_view inputs, StageMaker maker);

// Says of a stage that has been added that it reads files.
void MarkExternal(OpTable& ops, const std::string& name);

// The kernel's inputs from `first` on, up to and not including `last`.
std::vector<Tensor> CopyInputs(const KernelContext& context, int first, int last);

// An int64 scalar above zero.
absl::StatusOr<int64_t> ReadPositive(const Tensor& tensor, std::string_view what);

// A scalar of an integer, floating or bool dtype. A narrower integer wraps.
absl::StatusOr<Tensor> ScalarAs(DType dtype, int64_t value);

// What DummySeedGenerator and DummyMemoryCache make. A stage keeps its seeds or its cache itself.
struct UnusedResource final : Object {
  explicit UnusedResource(std::string op) : op(std::move(op)) {}
  std::string op;  // The op that makes one.
};
void AddUnusedResource(OpTable& ops, const std::string& name);

}  // namespace muster::internal
