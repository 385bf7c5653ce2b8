#include <cmath>
#include <string>

#include "muster/base/text.h"
#include "muster/values/support/dispatch.h"
#include "muster/values/tensor.h"

namespace muster {
namespace {

std::string FormatElement(const Tensor& tensor, int64_t index) {
  std::string text;
  internal::Dispatch(internal::kAllElements, tensor.dtype(), [&]<typename T>() {
    const T& element = tensor.data<T>()[index];
    if constexpr (std::is_same_v<T, std::string>) {
      text = Quote(element);
    } else if constexpr (internal::kIsComplex<T>) {
      text = Concat(element.real(), std::signbit(element.imag()) ? "" : "+", element.imag(), "j");
    } else if constexpr (internal::kIsNarrowFloat<T>) {
      text = Concat(static_cast<float>(element));
    } else {
      text = Concat(element);
    }
  }).IgnoreError();
  return text;
}

void AppendAxis(const Tensor& tensor, int axis, int64_t& next, int64_t limit, std::string& out) {
  if (axis == tensor.rank()) {
    out += FormatElement(tensor, next++);
    return;
  }
  out += '[';
  for (int64_t i = 0; i < tensor.dim(axis); ++i) {
    if (i > 0) out += ',';
    if (next >= limit) {
      out += "...";
      break;
    }
    AppendAxis(tensor, axis + 1, next, limit, out);
  }
  out += ']';
}

}  // namespace

std::string Tensor::ToString(int64_t limit) const {
  if (ElementSize(dtype_) == 0) return Concat("(", dtype_, ")");
  if (size_ == 0) return "[]";
  std::string out;
  int64_t next = 0;
  AppendAxis(*this, 0, next, limit, out);
  return out;
}

std::string Tensor::TypeString() const {
  return shape_.empty() ? Concat(dtype_) : Concat(dtype_, shape_);
}

}  // namespace muster
