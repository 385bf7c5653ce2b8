#include "muster/engine/kernel.h"

#include <optional>
#include <type_traits>

#include "muster/engine/support/run_context.h"

namespace muster {
namespace {

template <typename T>
std::optional<T> Read(const Attr& attr, std::type_identity<T> /*type*/) {
  const T* const value = attr.As<T>();
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

std::optional<int> Read(const Attr& attr, std::type_identity<int> /*type*/) {
  const auto* const value = attr.As<int64_t>();
  if (value == nullptr || !std::in_range<int>(*value)) return std::nullopt;
  return static_cast<int>(*value);
}

template <typename T>
  requires(!std::is_same_v<T, Attr>)
std::optional<std::vector<T>> Read(const Attr& attr, std::type_identity<std::vector<T>> /*type*/) {
  const auto* const list = attr.As<std::vector<Attr>>();
  if (list == nullptr) return std::nullopt;
  std::vector<T> values;
  for (const Attr& item : *list) {
    std::optional<T> value = Read(item, std::type_identity<T>());
    if (!value) return std::nullopt;
    values.push_back(*std::move(value));
  }
  return values;
}

}  // namespace

absl::Status KernelContext::CheckCancelled() const { return run_.cancel.status(); }

absl::StatusOr<RandomKey> KernelContext::NextRandomKey() {
  // A pure op may be run once at load, and would then give the same numbers to every call.
  if (pure_) return FailedPrecondition("an op that draws must be added with OpEffect::kRandom");
  return run_.NextRandomKey();
}

void KernelContext::ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> tile) const {
  run_.ParallelFor(count, tile);
}

template <typename T>
T NodeInfo::Get(std::string_view attr) {
  const auto found = attrs_.find(attr);
  if (found == attrs_.end()) {
    status_.Update(InvalidArgument("the attribute ", Quote(attr), " is missing"));
  } else if (std::optional<T> value = Read(found->second, std::type_identity<T>())) {
    return *std::move(value);
  } else {
    status_.Update(InvalidArgument("the attribute ", Quote(attr), " has the wrong type or range"));
  }
  return T();
}

#define MUSTER_INSTANTIATE_GET(T)                \
  template T NodeInfo::Get<T>(std::string_view); \
  template std::vector<T> NodeInfo::Get<std::vector<T>>(std::string_view)
MUSTER_INSTANTIATE_GET(int);
MUSTER_INSTANTIATE_GET(int64_t);
MUSTER_INSTANTIATE_GET(float);
MUSTER_INSTANTIATE_GET(bool);
MUSTER_INSTANTIATE_GET(std::string);
MUSTER_INSTANTIATE_GET(DType);
MUSTER_INSTANTIATE_GET(PartialShape);
MUSTER_INSTANTIATE_GET(Tensor);
MUSTER_INSTANTIATE_GET(FunctionName);
#undef MUSTER_INSTANTIATE_GET
template std::vector<Attr> NodeInfo::Get<std::vector<Attr>>(std::string_view);

}  // namespace muster
