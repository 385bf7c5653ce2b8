// Makes random, seeded changes to the inputs and attributes of a case.
#pragma once

#include <array>
#include <limits>
#include <random>

#include "muster/kernels/support/cast.h"
#include "muster/kernels/support/elements.h"
#include "muster/values/support/dispatch.h"
#include "tests/kernels/golden.h"

namespace muster::testing {

class Spoiler {
 public:
  Spoiler(uint64_t seed, bool huge_sizes) : random_(seed), huge_sizes_(huge_sizes) {}

  // Changes one or two things.
  GoldenCase Spoil(GoldenCase golden) {
    for (int64_t changes = 1 + Below(2); changes > 0; --changes) {
      if (golden.inputs.empty() || Below(5) == 0) {
        SpoilAttr(golden);
      } else if (Below(10) == 0) {
        RetypeAllLikeFirst(golden.inputs);
      } else {
        Tensor& input = golden.inputs[Below(golden.inputs.size())];
        input = Below(8) == 0   ? Retyped(input, AnyDType())
                : Below(2) == 0 ? Resized(input)
                                : WithOddElement(input);
      }
    }
    return golden;
  }

 private:
  int64_t Below(size_t limit) { return static_cast<int64_t>(random_() % limit); }
  DType AnyDType() { return kValueDTypes[Below(kValueDTypes.size())]; }

  template <typename T>
  T OddNumber() {
    using Limits = std::numeric_limits<T>;
    if (!huge_sizes_ || Below(2) == 0) return static_cast<T>(Below(12) - 4);
    const std::array<T, 5> extremes = {Limits::max(), Limits::lowest(), T(Limits::max() / 2),
                                       Limits::quiet_NaN(), Limits::infinity()};
    return extremes[Below(extremes.size())];
  }

  static Tensor Retyped(const Tensor& input, DType dtype) {
    return internal::Cast(input, dtype)
        .value_or(Tensor::Zeros(dtype, input.shape()).value_or(input));
  }

  void RetypeAllLikeFirst(std::vector<Tensor>& inputs) {
    const DType from = inputs[0].dtype();
    const DType to = AnyDType();
    for (Tensor& input : inputs) input = input.dtype() == from ? Retyped(input, to) : input;
  }

  // With an axis more, fewer, or of another size, or empty and yet huge. The elements repeat.
  Tensor Resized(const Tensor& input) {
    Shape shape = input.shape();
    if (shape.empty() || Below(4) == 0) {
      shape.insert(shape.begin() + Below(shape.size() + 1), Below(3));
    } else if (Below(3) == 0) {
      shape.erase(shape.begin() + Below(shape.size()));
    } else if (huge_sizes_ && Below(4) == 0) {
      shape[Below(shape.size())] = int64_t{1} << (Below(2) == 0 ? 40 : 58);
      shape[Below(shape.size())] = 0;
    } else {
      shape[Below(shape.size())] = Below(6);
    }
    Tensor resized = Tensor::Zeros(input.dtype(), shape).value_or(input);
    for (int64_t i = 0; i < resized.size() && input.size() > 0; ++i) {
      internal::CopyElements(input, i % input.size(), 1, resized, i);
    }
    return resized;
  }

  Tensor WithOddElement(Tensor input) {
    if (input.size() == 0) return input;
    input.MakeUnique();
    const int64_t at = Below(input.size());
    if (input.dtype() == DType::kString) {
      std::string& text = input.mutable_data<std::string>()[at];
      const int64_t place = Below(text.size() + 1);
      text.replace(place, Below(2) == 0 ? 1 : text.size(), 1, static_cast<char>(Below(256)));
    }
    internal::Dispatch(internal::kIntegers | internal::kWideFloats, input.dtype(),
                       [&]<typename T>() { input.mutable_data<T>()[at] = OddNumber<T>(); })
        .IgnoreError();
    return input;
  }

  Attr Spoiled(const Attr& attr) {
    if (attr.As<int64_t>() != nullptr) {
      return Below(2) == 0 ? OddNumber<int64_t>() : int64_t{OddNumber<int32_t>()};
    }
    if (const auto* flag = attr.As<bool>()) return !*flag;
    if (attr.As<DType>() != nullptr) return AnyDType();
    if (const auto* original = attr.As<std::vector<Attr>>(); original && !original->empty()) {
      std::vector<Attr> list = *original;
      const auto item = list.begin() + Below(list.size());
      *item = Spoiled(*item);
      if (Below(4) == 0) list.erase(item);
      return list;
    }
    return Below(2) == 0 ? Attr("") : attr;
  }

  void SpoilAttr(GoldenCase& golden) {
    std::vector<Node> nodes = golden.graph.nodes();
    Node& node = golden.op.empty() ? nodes[Below(nodes.size())] : nodes.back();
    if (node.attrs.empty()) return;
    auto& [name, attr] = *std::next(node.attrs.begin(), Below(node.attrs.size()));
    attr = Spoiled(attr);
    golden.name += Concat(" with a spoiled ", node.op, ".", name);
    golden.graph = Graph(std::move(nodes), golden.graph.functions(), golden.graph.producer());
  }

  std::mt19937_64 random_;
  bool huge_sizes_;
};

}  // namespace muster::testing
