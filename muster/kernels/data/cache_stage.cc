// Dataset.cache. Graphs write no files, so a cache that is not filled yet is kept in memory even if
// it names a file. One that TensorFlow has filled is read from its file, and its input is not run.

#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "muster/base/support/files/data_root.h"
#include "muster/engine/support/engine.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/data/data_ops.h"
#include "muster/kernels/data/declared_outputs.h"
#include "muster/kernels/data/stage.h"
#include "muster/kernels/files/bundle_reader.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

// Set by the first pass that reaches the end.
using CachedElements = std::optional<std::vector<Element>>;

struct CacheReadPass {
  std::shared_ptr<const CachedElements> cache;
  size_t next = 0;

  absl::StatusOr<bool> Next(RunContext& /*run*/, Element& element) {
    if (next == (*cache)->size()) return false;
    element = (**cache)[next++];
    return true;
  }
};

struct CacheFillPass {
  Cursor input;
  int64_t cardinality;
  std::shared_ptr<CachedElements> cache;
  std::vector<Element> elements;
  BufferBudget budget;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    MUSTER_ASSIGN_OR_RETURN(const bool more, input.Next(run, element));
    if (cache->has_value()) return more;
    if (more) {
      MUSTER_RETURN_IF_ERROR(budget.Hold(element));
      elements.push_back(element);
    }
    if (!more || std::ssize(elements) == cardinality) *cache = std::move(elements);
    return more;
  }
};

Behavior InMemory(const StagePtr& input) {
  if (!input->behavior().columns.empty()) return input->behavior();
  auto cache = std::make_shared<CachedElements>();
  return {[cache, read = Passes<CacheReadPass>(cache),
           fill = Passes<CacheFillPass>(input, input->cardinality(), cache)] {
            return cache->has_value() ? read() : fill();
          },
          input->cardinality()};
}

// A cache's file is a tensor bundle. It names a tensor by the numbers of its element and component,
// which are padded with spaces so that they sort in order.
std::string TensorName(int64_t element, size_t component, size_t num_components) {
  const auto width = static_cast<int>(Concat(num_components - 1).size());
  return absl::StrFormat("%7d_%*d", element, width, component);
}

absl::StatusOr<int64_t> CountElements(const BundleIndex& index, size_t num_components) {
  MUSTER_ASSIGN_OR_RETURN(const std::string last, index.LastName());
  if (last.empty()) return 0;
  constexpr int64_t kMostElements = 10'000'000;  // As many as seven digits can number.
  const int64_t element = std::strtoll(last.c_str(), nullptr, 10);
  if (element >= 0 && element < kMostElements &&
      last == TensorName(element, num_components - 1, num_components)) {
    return element + 1;
  }
  return InvalidArgument("the file is no cache of elements with ", num_components, " components");
}

struct CacheFile {
  std::string prefix;
  std::shared_ptr<const BundleIndex> index;
  DeclaredOutputs declared;
  int64_t count;
};

struct CacheFilePass {
  std::shared_ptr<const CacheFile> file;
  BundleReader reader{file->index};
  int64_t next = 0;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    if (next == file->count) return false;
    MUSTER_RETURN_IF_ERROR(Annotate(Read(run, next++, element), "cache ", Quote(file->prefix)));
    return true;
  }

  absl::Status Read(const RunContext& run, int64_t number, Element& element) {
    const std::vector<DType>& dtypes = file->declared.dtypes();
    element.resize(dtypes.size());
    for (size_t i = 0; i < dtypes.size(); ++i) {
      MUSTER_ASSIGN_OR_RETURN(element[i],
                              reader.Read(run, TensorName(number, i, dtypes.size()), dtypes[i]));
    }
    return file->declared.Check(element);
  }
};

absl::StatusOr<Behavior> FromFile(const RunContext& run, const std::string& prefix,
                                  const DeclaredOutputs& declared, const Stage& input) {
  MUSTER_ASSIGN_OR_RETURN(auto index, BundleIndex::Read(run, prefix));
  const absl::StatusOr<int64_t> count = CountElements(*index, declared.dtypes().size());
  MUSTER_RETURN_IF_ERROR(Annotate(count.status(), "cache ", Quote(prefix)));
  auto file =
      std::make_shared<const CacheFile>(CacheFile{prefix, std::move(index), declared, *count});
  // TensorFlow reports the input's cardinality. Later stages rely on a known one, so it must be
  // the file's, which differs if the input has changed.
  return Behavior{Passes<CacheFilePass>(std::move(file)),
                  input.cardinality() == kUnknownCount ? kUnknownCount : *count};
}

// TensorFlow writes the index last. A graph sees no file outside the data root, so a cache that
// lies there counts as not filled.
bool IsFilled(const RunContext& run, const std::string& prefix) {
  if (prefix.empty()) return false;
  return ResolveDataPath(run.engine.options().data_root, BundleIndex::PathFor(prefix)).ok();
}

absl::StatusOr<StageMaker> LoadCache(NodeInfo& node) {
  const auto declared =
      node.Has("output_types") ? std::optional(DeclaredOutputs(node)) : std::nullopt;
  return [declared](KernelContext& context) -> absl::StatusOr<Behavior> {
    MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
    MUSTER_ASSIGN_OR_RETURN(const auto prefix,
                            ReadScalar<std::string>(context.input(1), "filename"));
    if (!IsFilled(RunOf(context), prefix)) return InMemory(input);
    if (!declared) return InvalidArgument("reading a cache's file needs output_types");
    return FromFile(RunOf(context), prefix, *declared, *input);
  };
}

}  // namespace

void AddCacheStage(OpTable& ops) {
  AddStage(ops, "CacheDataset", "input_dataset, filename", LoadCache);
  AddStage(ops, "CacheDatasetV2", "input_dataset, filename, cache", LoadCache);
  AddUnusedResource(ops, "DummyMemoryCache");
}

}  // namespace muster::internal
