#include "muster/executors/observer.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>

#include "muster/base/support/log.h"
#include "muster/values/support/dispatch.h"

namespace muster {
namespace {

template <typename T>
bool IsFinite(const T& number) {
  if constexpr (internal::kIsComplex<T>) {
    return std::isfinite(number.real()) && std::isfinite(number.imag());
  } else {
    return std::isfinite(
        static_cast<std::conditional_t<internal::kIsNarrowFloat<T>, float, T>>(number));
  }
}

// The path of the first tensor that is not finite, as in ".weights.0".
std::optional<std::string> FindNonFinite(const Value& value) {
  if (value.is_tensor()) {
    const Tensor& tensor = value.tensor();
    if (!IsFloating(tensor.dtype()) && !IsComplex(tensor.dtype())) return std::nullopt;
    const absl::StatusOr<bool> finite = internal::Dispatch(
        internal::kFloats | internal::kComplexes, tensor.dtype(), [&]<typename T>() {
          return absl::StatusOr<bool>(std::ranges::all_of(tensor.values<T>(), IsFinite<T>));
        });
    return finite.value_or(true) ? std::nullopt : std::optional<std::string>("");
  }
  for (size_t i = 0; value.is_tuple() && i < value.elements().size(); ++i) {
    if (const std::optional<std::string> path = FindNonFinite(value[i])) {
      return value.names()[i].empty() ? Concat(".", i, *path)
                                      : Concat(".", value.names()[i], *path);
    }
  }
  return std::nullopt;
}

class NonFiniteWarner final : public TrafficObserver {
 public:
  void OnBroadcast(const Value& /*value*/, int64_t /*num_clients*/) override {}

  void OnAggregate(const Value& member, int64_t client) override {
    if (warned_) return;
    const std::optional<std::string> path = FindNonFinite(member);
    if (path && !warned_.exchange(true)) {
      internal::LogWarning("client ", client, " brought NaN or infinity to an aggregate, in ",
                           Quote("member" + *path));
    }
  }

 private:
  std::atomic<bool> warned_ = false;
};

}  // namespace

TrafficObserver::Size TrafficObserver::Size::Of(const Value& value) {
  Size size;
  if (value.is_tuple()) {
    for (const Value& element : value.elements()) size += Of(element);
  } else if (value.is_tensor()) {
    const Tensor& tensor = value.tensor();
    const bool is_text = tensor.dtype() == DType::kString;
    size.elements = tensor.size();
    size.bytes = static_cast<int64_t>(is_text ? tensor.MemorySize() - tensor.byte_size()
                                              : tensor.byte_size());
  }
  return size;
}

TrafficObserver::Size& TrafficObserver::Size::operator+=(const Size& other) {
  elements += other.elements;
  bytes += other.bytes;
  return *this;
}

void SizeMeter::OnBroadcast(const Value& value, int64_t num_clients) {
  const Size size = Size::Of(value);
  broadcast_elements_ += size.elements * num_clients;
  broadcast_bytes_ += size.bytes * num_clients;
}

void SizeMeter::OnAggregate(const Value& member, int64_t /*client*/) {
  OnAggregateAtWorkers(Size::Of(member));
}

void SizeMeter::OnAggregateAtWorkers(const Size& size) {
  aggregated_elements_ += size.elements;
  aggregated_bytes_ += size.bytes;
}

std::shared_ptr<TrafficObserver> MakeNonFiniteWarner() {
  return std::make_shared<NonFiniteWarner>();
}

}  // namespace muster
