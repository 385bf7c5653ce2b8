// Stages that draw random numbers. With seeds they draw TensorFlow's.

#include <algorithm>
#include <deque>
#include <limits>
#include <utility>
#include <vector>

#include "muster/engine/support/accelerator.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/offload.h"
#include "muster/kernels/data/data_ops.h"
#include "muster/kernels/data/stage.h"
#include "muster/kernels/random/philox.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/elements.h"

namespace muster::internal {
namespace {

// Gives each pass over a dataset its stream of random words.
class Streams {
 public:
  Streams(const Philox& words, bool seeded, bool differ)
      : first_(words), words_(words), seeded_(seeded), differ_(differ) {}

  void Rewind() {
    if (seeded_) words_ = first_;
  }

  Philox Next() {
    if (!differ_) return words_;
    const int64_t seed = words_.NextWord();
    return Philox::FromSeeds(seed, words_.NextWord());
  }

 private:
  Philox first_;
  Philox words_;
  bool seeded_;
  bool differ_;
};

// A pass's own stream, drawn when the pass starts.
struct Stream : Philox {
  Stream(const std::shared_ptr<Streams>& streams) : Philox(streams->Next()) {}
};

// From the inputs `seed` and `seed2`, which are both zero if the user gave none.
absl::StatusOr<std::shared_ptr<Streams>> ReadStreams(KernelContext& context, int first,
                                                     bool differ) {
  MUSTER_ASSIGN_OR_RETURN(const int64_t seed, ReadScalar<int64_t>(context.input(first), "seed"));
  MUSTER_ASSIGN_OR_RETURN(const int64_t seed2,
                          ReadScalar<int64_t>(context.input(first + 1), "seed2"));
  const bool seeded = seed != 0 || seed2 != 0;
  return std::make_shared<Streams>(
      seeded ? Philox::FromSeeds(seed, seed2) : Philox::FromKey(RunOf(context).NextRandomKey()),
      seeded, differ);
}

struct ShufflePass {
  Stream stream;
  Cursor input;
  size_t capacity;
  std::deque<Element> buffer;
  BufferBudget budget;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    while (buffer.size() < capacity) {
      MUSTER_ASSIGN_OR_RETURN(const bool more, input.Next(run, element));
      if (!more) break;
      MUSTER_RETURN_IF_ERROR(budget.Hold(element));
      buffer.push_back(std::exchange(element, {}));
    }
    if (buffer.empty()) return false;
    buffer.front().swap(buffer[stream.NextWord() % buffer.size()]);
    element = std::move(buffer.front());
    buffer.pop_front();
    budget.Release(element);
    return true;
  }
};

// Reads all of its input's batches, and deals their rows out again in a random order. Unbatching,
// shuffling and batching do the same, but make several tensors for each row.
struct ShuffledBatchPass {
  struct Row {
    int64_t batch;
    int64_t index;
  };

  Stream stream;
  Cursor input;
  int64_t size;
  std::vector<Element> batches;
  std::vector<Row> undealt;
  std::vector<Row> dealt;  // Those of the latest batch.

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    const bool may_point = TakeRequestForRows(run);
    if (!input.ended()) MUSTER_RETURN_IF_ERROR(ReadAll(run));
    const int64_t count = std::min(size, std::ssize(undealt));
    if (count == 0) return false;
    dealt.clear();
    while (std::ssize(dealt) < count) {
      dealt.push_back(std::exchange(undealt[stream.NextWord() % undealt.size()], undealt.back()));
      undealt.pop_back();
    }
    element.resize(batches[0].size());
    for (size_t i = 0; i < element.size(); ++i) {
      MUSTER_ASSIGN_OR_RETURN(element[i], DealtRowsOf(i, may_point));
    }
    return true;
  }

  // For a GPU it only says where the rows are, unless they are about as short as their addresses.
  absl::StatusOr<Tensor> DealtRowsOf(size_t component, bool may_point) const {
    constexpr size_t kShortestPointedTo = 64;
    TensorSpec spec = TensorSpec::Of(batches[0][component]);
    const int64_t length = spec.shape.AxesFrom(1).ElementCount().value_or(0);
    const size_t row_bytes = length * ElementSize(spec.dtype);
    spec.shape[0] = std::ssize(dealt);
    if (may_point && IsPlain(spec.dtype) && row_bytes >= kShortestPointedTo) {
      auto scattered = std::make_shared<DeviceTensor>();
      scattered->spec = std::move(spec);
      for (const Row row : dealt) {
        scattered->rows.push_back(batches[row.batch][component].bytes() + row.index * row_bytes);
      }
      return Tensor::Variant(std::move(scattered));
    }
    MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(spec.dtype, std::move(spec.shape)));
    for (int64_t i = 0; i < std::ssize(dealt); ++i) {
      const Row row = dealt[i];
      CopyElements(batches[row.batch][component], row.index * length, length, out, i * length);
    }
    return out;
  }

  absl::Status ReadAll(RunContext& run) {
    BufferBudget budget;
    while (true) {
      Element batch;
      MUSTER_ASSIGN_OR_RETURN(const bool more, input.Next(run, batch));
      if (!more) return absl::OkStatus();
      MUSTER_ASSIGN_OR_RETURN(const int64_t rows, CountRows(batch));
      MUSTER_RETURN_IF_ERROR(ExpectLike(batches.empty() ? batch : batches[0], batch));
      // A view of data that is in memory anyway holds nothing back, however large it is.
      MUSTER_RETURN_IF_ERROR(
          budget.Hold(std::span(batch).first(batch[0].unique() ? batch.size() : 0)));
      if (rows > kMostRows - std::ssize(undealt)) {
        return ResourceExhausted("at most ", kMostRows, " rows can be shuffled");
      }
      for (int64_t i = 0; i < rows; ++i) undealt.push_back({std::ssize(batches), i});
      batches.push_back(std::move(batch));
    }
  }

  static absl::Status ExpectLike(const Element& first, const Element& batch) {
    const auto is_like = [](const Tensor& a, const Tensor& b) {
      return a.dtype() == b.dtype() && a.dtype() != DType::kVariant &&
             std::equal(a.shape().begin() + 1, a.shape().end(), b.shape().begin() + 1,
                        b.shape().end());
    };
    if (std::ranges::equal(first, batch, is_like)) return absl::OkStatus();
    return InvalidArgument("the batches must be plain tensors that differ only in their rows");
  }

  static constexpr int64_t kMostRows = BufferBudget::kMaxBytes / sizeof(Row);
};

absl::StatusOr<Behavior> ShuffleBatches(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
  MUSTER_ASSIGN_OR_RETURN(const int64_t size, ReadPositive(context.input(1), "batch_size"));
  MUSTER_ASSIGN_OR_RETURN(const auto streams, ReadStreams(context, 2, /*differ=*/true));
  return Behavior{.open = Passes<ShuffledBatchPass>(streams, input, size),
                  .rewind = [streams] { streams->Rewind(); }};
}

absl::StatusOr<size_t> ReadCapacity(const Tensor& buffer_size) {
  // Python passes an unknown cardinality to mean the whole dataset.
  if (buffer_size == Tensor::Scalar(kUnknownCount)) return std::numeric_limits<size_t>::max();
  return ReadPositive(buffer_size, "buffer_size");
}

absl::StatusOr<StageMaker> LoadShuffle(NodeInfo& node) {
  const bool reshuffle = node.Get("reshuffle_each_iteration", true);
  const bool has_generator = node.op() == "ShuffleDatasetV3";
  const bool repeats = node.op() == "ShuffleAndRepeatDataset";
  return [=](KernelContext& context) -> absl::StatusOr<Behavior> {
    MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
    MUSTER_ASSIGN_OR_RETURN(const size_t capacity, ReadCapacity(context.input(1)));
    MUSTER_ASSIGN_OR_RETURN(const auto streams, ReadStreams(context, 2, reshuffle));
    Behavior shuffled{Passes<ShufflePass>(streams, input, capacity), input->cardinality()};
    if (repeats) {
      MUSTER_ASSIGN_OR_RETURN(const int64_t count, ReadScalar<int64_t>(context.input(4), "count"));
      shuffled = Repeated(Stage::Inner(std::move(shuffled)), count);
    }
    if (!has_generator) shuffled.rewind = [streams] { streams->Rewind(); };
    return shuffled;
  };
}

struct RandomPass {
  Stream stream;

  absl::StatusOr<bool> Next(RunContext& /*run*/, Element& element) {
    element.assign(1, Tensor::Scalar<int64_t>(stream.NextWord()));
    return true;
  }
};

absl::StatusOr<StageMaker> LoadRandom(NodeInfo& node) {
  const bool differ = node.Get("rerandomize_each_iteration", false);
  return [=](KernelContext& context) -> absl::StatusOr<Behavior> {
    MUSTER_ASSIGN_OR_RETURN(const auto streams, ReadStreams(context, 0, differ));
    return Behavior{Passes<RandomPass>(streams), kEndless};
  };
}

// TensorFlow's graphs pass this handle only to ops that have the seeds as inputs too.
absl::Status AnonymousSeedGenerator(KernelContext& context) {
  const auto unused = std::make_shared<UnusedResource>("DummySeedGenerator");
  context.SetOutput(0, Tensor::Resource(unused));
  context.SetOutput(1, Tensor::Variant(unused));
  return absl::OkStatus();
}

}  // namespace

void AddRandomStages(OpTable& ops) {
  const std::string shuffle = "input_dataset, buffer_size, seed, seed2";
  AddStage(ops, "TorchShuffleDataset", "input_dataset, batch_size, seed, seed2", ShuffleBatches);
  AddStage(ops, "ShuffleDataset", shuffle, LoadShuffle);
  AddStage(ops, "ShuffleDatasetV3", shuffle + ", seed_generator", LoadShuffle);
  AddStage(ops, "ShuffleAndRepeatDataset", shuffle + ", count", LoadShuffle);
  AddStage(ops, "RandomDataset", "seed, seed2", LoadRandom);
  AddStage(ops, "RandomDatasetV2", "seed, seed2, seed_generator", LoadRandom);
  AddUnusedResource(ops, "DummySeedGenerator");
  ops.Add("AnonymousSeedGenerator", "seed, seed2, reshuffle -> handle, deleter",
          AnonymousSeedGenerator,
          {.effect = OpEffect::kStateful, .output = OpOutput::kAnonymousResource});
}

}  // namespace muster::internal
