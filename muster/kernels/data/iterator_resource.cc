#include "muster/kernels/data/iterator_resource.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>

#include "absl/strings/escaping.h"
#include "muster/engine/support/shared_state.h"
#include "muster/kernels/data/generator_stage.h"

namespace muster::internal {
namespace {

// The iterators of a device's state that have string handles.
struct HandleTable final : Object {
  static constexpr std::string_view kName = "iterator handles";

  void Add(const std::string& handle, std::weak_ptr<IteratorResource> iterator) {
    if (iterators.size() > 2 * size_after_sweep) {
      std::erase_if(iterators, [](const auto& entry) { return entry.second.expired(); });
      size_after_sweep = iterators.size();
    }
    iterators.emplace(handle, std::move(iterator));
  }

  std::map<std::string, std::weak_ptr<IteratorResource>, std::less<>> iterators;
  size_t size_after_sweep = 0;
};

// The anonymous ones among them, which live until they are destroyed or their session ends.
struct KeptIterators final : Object {
  static constexpr std::string_view kName = "kept iterators";

  std::map<std::string, std::shared_ptr<IteratorResource>> iterators;
};

template <typename T>
absl::StatusOr<std::shared_ptr<T>> TableIn(Resources& resources) {
  return resources.FindOrCreate<T>(T::kName, std::make_shared<T>);
}

template <typename T>
void Forget(Resources& resources, const std::string& handle) {
  if (const auto table = resources.Find<T>(T::kName)) table->iterators.erase(handle);
}

// A run's random key will not do, since its driver may know it.
absl::StatusOr<std::string> UnguessableHandle() {
  std::array<char, 16> bytes{};
  if (getentropy(bytes.data(), bytes.size()) != 0) {
    return absl::InternalError("the system gives no entropy for an iterator's handle");
  }
  return Concat("iterator:", absl::BytesToHexString({bytes.data(), bytes.size()}));
}

bool Compatible(const PartialShape& a, const PartialShape& b) { return a.Merge(b).has_value(); }

}  // namespace

// A dataset's functions give up the lock as they run, so a pass needs one of its own.
struct IteratorResource::Pass {
  std::unique_ptr<Iterator> iterator;
  const RunContext* reader = nullptr;
  WaitList waiting;
};

absl::StatusOr<std::shared_ptr<IteratorResource>> IteratorResource::FromStringHandle(
    RunContext& run, std::string_view handle) {
  if (const auto table = run.resources().Find<HandleTable>(HandleTable::kName)) {
    if (const auto found = table->iterators.find(handle); found != table->iterators.end()) {
      if (std::shared_ptr<IteratorResource> iterator = found->second.lock()) return iterator;
    }
  }
  return InvalidArgument(
      "no iterator on this device has that handle; a handle is valid only on its "
      "iterator's device, and in sessions that share its state");
}

absl::Status IteratorResource::Expect(const ElementType& type) const {
  if (!type.dtypes.empty() && !type_.dtypes.empty() && type.dtypes != type_.dtypes) {
    return InvalidArgument("expected an iterator of dtypes ", Join(type.dtypes, ", "),
                           ", but it has ", Join(type_.dtypes, ", "));
  }
  if (!type.shapes.empty() && !type_.shapes.empty() &&
      !std::ranges::equal(type.shapes, type_.shapes, Compatible)) {
    return InvalidArgument("expected an iterator of shapes ", Join(type.shapes, ", "),
                           ", but it has ", Join(type_.shapes, ", "));
  }
  return absl::OkStatus();
}

void IteratorResource::Start(RunContext& run, const Stage& dataset) {
  pass_ = std::make_shared<Pass>(Pass{.iterator = dataset.Iterate()});
  FinishDroppedGenerators(run);
}

absl::StatusOr<bool> IteratorResource::Next(RunContext& run, Element& element) {
  std::shared_ptr<Pass> pass = pass_;
  if (pass == nullptr) return FailedPrecondition("the iterator is not initialised");
  if (pass->reader == &run)
    return InvalidArgument("a dataset's function may not use its own iterator");
  while (pass->reader != nullptr) MUSTER_RETURN_IF_ERROR(pass->waiting.Wait(run));
  pass->reader = &run;
  absl::StatusOr<bool> more = pass->iterator->Next(run, element);
  pass->reader = nullptr;
  pass->waiting.WakeAll();
  pass.reset();
  FinishDroppedGenerators(run);
  return more;
}

absl::StatusOr<std::string> IteratorResource::StringHandle(RunContext& run) {
  if (!handle_.empty()) return handle_;
  MUSTER_ASSIGN_OR_RETURN(const std::string handle, UnguessableHandle());
  if (anonymous_) {
    MUSTER_ASSIGN_OR_RETURN(const auto kept, TableIn<KeptIterators>(SessionResources(run)));
    if (kept->iterators.size() >= kMaxKeptForHandles) {
      return ResourceExhausted("at most ", kMaxKeptForHandles,
                               " anonymous iterators may have string handles; destroy some");
    }
    kept->iterators.emplace(handle, shared_from_this());
  }
  MUSTER_ASSIGN_OR_RETURN(const auto table, TableIn<HandleTable>(run.resources()));
  table->Add(handle, weak_from_this());
  return handle_ = handle;
}

void IteratorResource::Destroy(RunContext& run) {
  const std::string handle = std::exchange(handle_, {});
  pass_.reset();
  Forget<HandleTable>(run.resources(), handle);
  Forget<KeptIterators>(SessionResources(run), handle);
  FinishDroppedGenerators(run);
}

}  // namespace muster::internal
