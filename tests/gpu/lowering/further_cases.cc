#include <cmath>
#include <random>

#include "tests/gpu/lowering/lowered_case.h"

namespace muster::testing {
namespace {

using Sizes = std::vector<int64_t>;

Tensor Longs(const Sizes& values) { return Tensor::Vector<int64_t>(values); }

class CaseWriter {
 public:
  std::vector<GoldenCase> Write() && {
    Pooling();
    Recurrence();
    Attention();
    Losses();
    Others();
    return std::move(cases_);
  }

 private:
  // Eighths from -1 to 1, so that there are ties.
  Tensor Random(const Shape& shape) {
    Tensor tensor = *Tensor::Allocate(DType::kFloat32, shape);
    for (float& value : tensor.mutable_values<float>()) {
      value = static_cast<float>(random_() % 17) / 8 - 1;
    }
    return tensor;
  }

  void Add(const std::string& op, std::vector<Tensor> inputs, Attrs attrs = {}, int outputs = 1) {
    cases_.push_back(CaseOf(op, std::move(inputs), std::move(attrs), outputs));
  }

  void Pool(const Sizes& from, const Sizes& to, const Attrs& window) {
    const auto images = [](const Sizes& sizes) {
      Shape shape = Shape(sizes).WithLeading(2);
      shape.push_back(3);
      return shape;
    };
    Tensor x = Random(images(from));
    const Tensor dy = Random(images(to));
    for (const Attrs& divisor : {Attrs(), Attrs{{"count_padding", true}}, Attrs{{"divisor", 5}}}) {
      Attrs attrs = window;
      attrs.erase("dilations");
      attrs.insert(divisor.begin(), divisor.end());
      Add("TorchAvgPool", {x, Longs(to)}, attrs);
      Add("TorchAvgPoolGrad", {dy, Longs(from)}, attrs);
    }
    x.MakeUnique();
    for (const int i : {0, 1, 3}) x.mutable_data<float>()[i] = NAN;
    for (const int i : {2, 5, 8}) x.mutable_data<float>()[i] = -INFINITY;
    Add("TorchMaxPool", {x, Longs(to)}, window, 2);
    Add("TorchMaxPoolGrad", {x, dy}, window);
  }

  void Pooling() {
    Pool({7, 6}, {4, 3},
         {{"ksize", Sizes{3, 3}}, {"strides", Sizes{2, 2}}, {"padding", Sizes{1, 1}}});
    Pool({5, 7}, {2, 2}, {{"ksize", Sizes{2, 3}}});
    Pool({5, 5}, {3, 3}, {{"ksize", Sizes{2, 2}}});
    Pool({6}, {4}, {{"ksize", Sizes{2}}, {"padding", Sizes{1}}});
    Pool({9}, {4},
         {{"ksize", Sizes{3}},
          {"strides", Sizes{2}},
          {"padding", Sizes{1}},
          {"dilations", Sizes{2}}});
    Pool({3, 4, 5}, {2, 3, 2}, {{"ksize", Sizes{2, 2, 3}}, {"strides", Sizes{1, 1, 2}}});
    Pool({6, 4}, {3, 1}, {});
    Pool({7, 2}, {3, 5}, {});
  }

  void Recur(const std::string& kind, int64_t gates, int64_t saved, int64_t width, bool reverse) {
    constexpr int64_t kUnits = 3;
    const Tensor sizes = Longs(reverse ? Sizes{2, 2, 1} : Sizes{2, 1, 1, 1});
    const Attrs attrs = {{"kind", kind}, {"reverse", reverse}};
    const Shape cell = {2, kind == "lstm" ? kUnits : 0};
    const int64_t projected = width == kUnits ? 0 : width;
    Add("TorchRecurrence",
        {Random({5, gates * kUnits}), Random({2, width}), Random(cell),
         Random({width, gates * kUnits}), Random({kUnits, projected}), Random({gates * kUnits}),
         sizes},
        attrs, 5);
    Add("TorchRecurrenceGrad",
        {Random({5, width}), Random({2, width}), Random(cell), Random({gates * kUnits, width}),
         Random({projected, kUnits}), Random({5, saved * kUnits}), sizes},
        attrs, 5);
  }

  void Recurrence() {
    for (const bool reverse : {false, true}) {
      Recur("lstm", 4, 6, 3, reverse);
      Recur("lstm", 4, 6, 2, reverse);
      Recur("gru", 3, 5, 3, reverse);
      Recur("tanh", 1, 1, 3, reverse);
      Recur("relu", 1, 1, 3, reverse);
    }
  }

  void Attention() {
    Tensor hides_a_row = Random({2, 1, 3, 5});
    std::fill_n(hides_a_row.mutable_data<float>(), 7, -INFINITY);
    for (const bool causal : {true, false}) {
      for (const Tensor& mask : {hides_a_row, Tensor::Scalar(0.0F)}) {
        const Shape queries = {2, 3, 4, 2};
        const Shape keys = {2, 5, causal ? 2 : 4, 2};
        std::vector<Tensor> inputs = {Random(queries), Random(keys), Random(keys), mask,
                                      Tensor::Scalar(0.7F)};
        Add("TorchAttention", inputs, {{"causal", causal}}, 2);
        inputs.insert(inputs.end(), {Random(queries), Random({2, 3, 4}), Random(queries)});
        Add("TorchAttentionGrad", inputs, {{"causal", causal}}, 3);
      }
    }
  }

  void Losses() {
    for (const std::string reduction : {"mean", "sum", "none"}) {
      for (const Tensor& weights : {Tensor::Vector({0.5F, 2.0F, 1.0F}), Random({0})}) {
        const Attrs attrs = {{"reduction", reduction}, {"ignored_label", -100}};
        const Tensor labels = Longs({2, -100, 0, 1});
        Add("TorchNllLoss", {Random({4, 3}), labels, weights}, attrs, 2);
        Add("TorchNllLossGrad",
            {Random({4, 3}), labels, weights, Tensor::Scalar(3.5F),
             Random(reduction == "none" ? Shape{4} : Shape())},
            attrs);
      }
    }
    for (const bool log : {true, false}) {
      Add("TorchSoftmaxGrad", {Random({2, 3, 4}), Random({2, 3, 4})}, {{"log", log}});
    }
  }

  void Others() {
    for (const int64_t groups : {2, 1, 6}) {
      Add("TorchNormalize",
          {Random({2, 5, 6}), Random({6}), Random({6}), Tensor::Scalar(1e-3F),
           Tensor::Scalar(groups)},
          {}, 4);
      Add("TorchNormalizeGrad",
          {Random({2, 5, 6}), Random({2, 5, 6}), Random({6}), Random({2, groups}),
           Random({2, groups})},
          {}, 3);
    }
    const Tensor taps = *Longs({0, 1, 1, 2, 3, 3}).Reshaped({3, 2});
    Add("TorchResample", {Random({2, 4, 5}), Random({3, 2}), taps, Tensor::Scalar<int64_t>(3)},
        {{"axis", 1}});
    Add("TorchResample", {Random({2, 5, 3}), Random({3, 2}), taps, Tensor::Scalar<int64_t>(4)},
        {{"axis", -1}, {"transposed", true}});
    Add("ReluGrad", {Tensor::Vector({INFINITY, 2.0F, 3.0F}), Tensor::Vector({-1.0F, 1.0F, NAN})},
        {{"_off_is_zero", true}});
    Add("Range", {Tensor::Scalar(3.0F), Tensor::Scalar(-9000.0F), Tensor::Scalar(-0.5F)});
    Add("Empty", {Tensor::Vector({200, 100})}, {{"dtype", DType::kFloat32}, {"init", true}});
    Add("NonDeterministicInts", {Tensor::Vector({2, 3})});
    Add("ZerosLike", {Random({40, 40})});
    Add("OnesLike", {Random({40, 40})});
  }

  std::mt19937 random_{1};
  std::vector<GoldenCase> cases_;
};

}  // namespace

std::vector<GoldenCase> FurtherCases() { return CaseWriter().Write(); }

}  // namespace muster::testing
