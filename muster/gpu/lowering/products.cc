// Products of matrices, and Einsum.
#include <algorithm>

#include "absl/strings/str_split.h"
#include "muster/gpu/lowering/rules.h"

namespace muster::gpu::lowering {
namespace {

Value Multiply(const Call& c, std::string_view transposes_a, std::string_view transposes_b) {
  Value a = Cast(c[0], c.dtype());
  Value b = Cast(c[1], c.dtype());
  if (c.Get<bool>(transposes_a)) a = SwapAxes(a, -1, -2);
  if (c.Get<bool>(transposes_b)) b = SwapAxes(b, -1, -2);
  return Product(a, b);
}

// A letter is its character code. The axes under an ellipsis are -1, -2 and so on from the right.
using Labels = std::vector<int>;

bool Has(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

Labels ReadLabels(std::string_view subscript, int rank) {
  const size_t ellipsis = subscript.find("...");
  Labels labels;
  for (const unsigned char letter : subscript) {
    if (letter != '.') labels.push_back(letter);
  }
  for (int label = -1; std::ssize(labels) < rank; --label) {
    labels.insert(labels.begin() + static_cast<int>(ellipsis), label);
  }
  return labels;
}

// The distinct labels that pass a test, in order.
Labels Filter(const Labels& labels, absl::FunctionRef<bool(int)> test) {
  Labels passed;
  for (const int label : labels) {
    if (test(label) && !Has(passed, label)) passed.push_back(label);
  }
  return passed;
}

Labels Chain(std::initializer_list<Labels> parts) {
  Labels all;
  for (const Labels& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

// A value whose axes have labels. One that is repeated picks a diagonal.
struct Term {
  // A label that the term lacks has size 1.
  Shape ShapeOf(const Labels& some) const {
    Shape shape;
    for (const int label : some) {
      const auto found = std::ranges::find(labels, label);
      shape.push_back(found == labels.end() ? 1 : value.dim(found - labels.begin()));
    }
    return shape;
  }

  // The axes `kept`, in that order, summed over all others.
  Value Collect(const Labels& kept) const {
    const Labels all = Chain({kept, Filter(labels, [&](int label) { return !Has(kept, label); })});
    std::vector<AxisMap> maps(labels.size());
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      for (const int label : all) maps[axis].steps.push_back(label == labels[axis] ? 1 : 0);
    }
    const Axes summed = AxisRange(static_cast<int>(kept.size()), static_cast<int>(all.size()));
    return Sum(View(value, ShapeOf(all), maps), summed);
  }

  Value AsMatrices(const Labels& batch, const Labels& rows, const Labels& columns) const {
    Shape shape = ShapeOf(batch);
    shape.insert(shape.end(), {*ShapeOf(rows).ElementCount(), *ShapeOf(columns).ElementCount()});
    return Reshape(Collect(Chain({batch, rows, columns})), shape);
  }

  Value value;
  Labels labels;
};

Term Contract(const Term& a, const Term& b, const Labels& output) {
  const auto shared = [&](int label) { return Has(a.labels, label) && Has(b.labels, label); };
  const auto is_free = [&](int label) { return !shared(label) && Has(output, label); };
  const Labels batch = Filter(output, shared);
  const Labels inner = Filter(a.labels, [&](int x) { return shared(x) && !Has(output, x); });
  const Labels rows = Filter(a.labels, is_free);
  const Labels columns = Filter(b.labels, is_free);
  const Value product =
      Product(a.AsMatrices(batch, rows, inner), b.AsMatrices(batch, inner, columns));
  Shape shape = product.shape().Axes(0, product.rank() - 2);
  for (const Shape& part : {a.ShapeOf(rows), b.ShapeOf(columns)}) {
    shape.insert(shape.end(), part.begin(), part.end());
  }
  return {Reshape(product, shape), Chain({batch, rows, columns})};
}

Value Einsum(const Call& c) {
  const std::vector<std::string> sides = absl::StrSplit(c.Get<std::string>("equation"), "->");
  const std::vector<std::string> inputs = absl::StrSplit(sides[0], ',');
  const Labels output = ReadLabels(sides[1], c.shape().rank());
  const Labels distinct = Filter(output, [](int /*label*/) { return true; });
  if (distinct != output) Refuse("its output repeats a label");
  Term term = {c[0], ReadLabels(inputs[0], c[0].rank())};
  if (c.num_inputs() == 2)
    term = Contract(term, {c[1], ReadLabels(inputs[1], c[1].rank())}, output);
  return term.Collect(output);
}

}  // namespace

Rules ProductRules() {
  return {
      {"MatMul", [](const Call& c) { return Multiply(c, "transpose_a", "transpose_b"); }},
      {"BatchMatMul BatchMatMulV2 BatchMatMulV3",
       [](const Call& c) { return Multiply(c, "adj_x", "adj_y"); }},
      {"Einsum", Einsum},
  };
}

}  // namespace muster::gpu::lowering
