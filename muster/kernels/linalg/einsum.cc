// Einsum: each operand is brought to a batch of matrices, those are multiplied, and the product's
// axes are put in order.

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/strided_copy.h"
#include "muster/kernels/linalg/linalg_ops.h"
#include "muster/kernels/products/matmul.h"
#include "muster/kernels/reductions/reducer.h"
#include "muster/kernels/support/cast.h"

namespace muster::internal {
namespace {

// A letter is its character code. The axes under an ellipsis are -1, -2 and so on from the right.
using Labels = Integers;

bool Has(const Labels& labels, int64_t label) {
  return std::ranges::find(labels, label) != labels.end();
}

struct Subscript {
  static absl::StatusOr<Subscript> Parse(std::string_view text) {
    Subscript subscript{std::string(text), text.find("...")};
    if (subscript.has_ellipsis()) subscript.letters.erase(subscript.ellipsis, 3);
    if (subscript.letters.find('.') != std::string::npos || text.size() > Tensor::kMaxRank) {
      return InvalidArgument("malformed subscript ", Quote(text));
    }
    return subscript;
  }

  bool has_ellipsis() const { return ellipsis != std::string::npos; }

  Labels Expand(int64_t axes_under_ellipsis) const {
    Labels labels;
    for (const unsigned char letter : letters) labels.push_back(letter);
    for (int64_t i = 1; i <= axes_under_ellipsis; ++i) labels.insert(labels.begin() + ellipsis, -i);
    return labels;
  }

  std::string letters;
  size_t ellipsis = std::string::npos;  // How many letters come before it.
};

struct Equation {
  std::vector<Subscript> inputs;
  Subscript output;
};

// A tensor whose axes have labels. One that is repeated picks a diagonal.
struct Term {
  // 1 for a label that it lacks.
  int64_t SizeOf(int64_t label) const {
    const auto* const found = std::ranges::find(labels, label);
    return found == labels.end() ? 1 : tensor.shape()[found - labels.begin()];
  }
  Shape ShapeOf(const Labels& some) const {
    Shape shape;
    for (const int64_t label : some) shape.push_back(SizeOf(label));
    return shape;
  }
  Layout LayoutOf(const Labels& some) const {
    const Layout dense = DenseLayout(tensor.shape());
    Layout layout{0, Integers(some.size())};
    for (size_t i = 0; i < some.size(); ++i) {
      for (size_t axis = 0; axis < labels.size(); ++axis) {
        if (labels[axis] == some[i] && tensor.size() > 0) layout.strides[i] += dense.strides[axis];
      }
    }
    return layout;
  }

  Tensor tensor;
  Labels labels;
};

// The distinct labels that pass a test, in order.
Labels Filter(const Labels& labels, absl::FunctionRef<bool(int64_t)> test) {
  Labels passed;
  for (const int64_t label : labels) {
    if (test(label) && !Has(passed, label)) passed.push_back(label);
  }
  return passed;
}

Labels Chain(std::initializer_list<Labels> parts) {
  Labels all;
  for (const Labels& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

// The term's axes `kept`, in that order and summed over all others, under a shape of as many.
absl::StatusOr<Tensor> Collect(const Term& term, const Labels& kept, Shape shape) {
  const Labels summed = Filter(term.labels, [&](int64_t label) { return !Has(kept, label); });
  const Labels all = Chain({kept, summed});
  const Shape box = term.ShapeOf(all);
  if (summed.empty()) return ReadBox(box, term.tensor, term.LayoutOf(all), std::move(shape));
  if (term.tensor.size() == 0) return Tensor::Zeros(term.tensor.dtype(), std::move(shape));

  MUSTER_ASSIGN_OR_RETURN(const Reducer* sum, Reducer::Find(Reduction::kSum, term.tensor.dtype()));
  MUSTER_ASSIGN_OR_RETURN(Tensor rows, ReadBox(box, term.tensor, term.LayoutOf(all), box));
  MUSTER_ASSIGN_OR_RETURN(rows, Cast(std::move(rows), sum->dtype));
  const int64_t count = CountFrom(shape, 0);
  MUSTER_ASSIGN_OR_RETURN(
      Tensor sums, ReduceMiddle(*sum, rows, {count, rows.size() / count, 1}, std::move(shape)));
  return Cast(std::move(sums), term.tensor.dtype());
}

absl::StatusOr<Tensor> AsMatrices(const Term& term, const Labels& batch, const Labels& rows,
                                  const Labels& columns) {
  Shape shape = term.ShapeOf(batch);
  shape.push_back(CountFrom(term.ShapeOf(rows), 0));
  shape.push_back(CountFrom(term.ShapeOf(columns), 0));
  return Collect(term, Chain({batch, rows, columns}), std::move(shape));
}

absl::StatusOr<Term> Contract(const RunContext& run, const Term& a, const Term& b,
                              const Labels& output) {
  const auto shared = [&](int64_t x) { return x < 0 || (Has(a.labels, x) && Has(b.labels, x)); };
  const auto is_free = [&](int64_t x) { return !shared(x) && Has(output, x); };
  const Labels batch = Filter(output, shared);
  const Labels inner = Filter(a.labels, [&](int64_t x) { return shared(x) && !Has(output, x); });
  const Labels rows = Filter(a.labels, is_free);
  const Labels columns = Filter(b.labels, is_free);
  // The product takes a transposed matrix as it is, which saves a copy.
  const MatMulOptions options{.transpose_a = !a.labels.empty() && Has(rows, a.labels.back()),
                              .transpose_b = !b.labels.empty() && Has(inner, b.labels.back())};
  MUSTER_ASSIGN_OR_RETURN(const Tensor left, options.transpose_a
                                                 ? AsMatrices(a, batch, inner, rows)
                                                 : AsMatrices(a, batch, rows, inner));
  MUSTER_ASSIGN_OR_RETURN(const Tensor right, options.transpose_b
                                                  ? AsMatrices(b, batch, columns, inner)
                                                  : AsMatrices(b, batch, inner, columns));
  MUSTER_ASSIGN_OR_RETURN(Tensor product, BatchMatMul(run, left, right, options));
  Shape shape = JoinShapes(
      {product.shape().Axes(0, product.rank() - 2), a.ShapeOf(rows), b.ShapeOf(columns)});
  MUSTER_ASSIGN_OR_RETURN(product, std::move(product).Reshaped(std::move(shape)));
  return Term{std::move(product), Chain({batch, rows, columns})};
}

// A label that the output repeats puts the values on a diagonal, among zeros.
absl::StatusOr<Tensor> Arrange(const Term& term, const Labels& output) {
  const Labels distinct = Filter(output, [](int64_t) { return true; });
  const Shape box = term.ShapeOf(distinct);
  MUSTER_ASSIGN_OR_RETURN(Tensor values, Collect(term, distinct, box));
  if (distinct.size() == output.size()) return values;
  Term spread{.labels = output};
  MUSTER_ASSIGN_OR_RETURN(spread.tensor, Tensor::Zeros(values.dtype(), term.ShapeOf(output)));
  CopyBox(box, values, DenseLayout(box), spread.tensor, spread.LayoutOf(distinct));
  return std::move(spread.tensor);
}

absl::Status ExpectOneSizePerLetter(std::span<const Term> terms) {
  for (const Term& term : terms) {
    for (int axis = 0; axis < term.tensor.rank(); ++axis) {
      const int64_t label = term.labels[axis];
      const int64_t size = (Has(terms[0].labels, label) ? terms[0] : term).SizeOf(label);
      if (label >= 0 && term.tensor.dim(axis) != size) {
        return InvalidArgument("the label ", Quote(std::string(1, static_cast<char>(label))),
                               " stands for sizes ", size, " and ", term.tensor.dim(axis));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status Einsum(KernelContext& context, const Equation& equation) {
  std::array<Term, 2> terms;
  int64_t broadcast_rank = 0;
  for (int i = 0; i < context.num_inputs(); ++i) {
    const Subscript& subscript = equation.inputs[i];
    const int64_t unnamed = context.input(i).rank() - std::ssize(subscript.letters);
    if (unnamed < 0 || (unnamed > 0 && !subscript.has_ellipsis())) {
      return InvalidArgument("the labels ", Quote(subscript.letters), " do not suit the shape ",
                             context.input(i).shape());
    }
    terms[i] = {context.TakeInput(i), subscript.Expand(unnamed)};
    broadcast_rank = std::max(broadcast_rank, unnamed);
  }
  if (broadcast_rank > 0 && !equation.output.has_ellipsis()) {
    return InvalidArgument("the output needs an ellipsis, for ", broadcast_rank, " unnamed axes");
  }
  MUSTER_RETURN_IF_ERROR(ExpectOneSizePerLetter(std::span(terms).first(context.num_inputs())));
  const Labels output = equation.output.Expand(broadcast_rank);
  if (context.num_inputs() == 2) {
    MUSTER_ASSIGN_OR_RETURN(terms[0], Contract(RunOf(context), terms[0], terms[1], output));
  }
  return SetResult(context, Arrange(terms[0], output));
}

absl::StatusOr<Kernel> MakeEinsum(NodeInfo& node) {
  const auto text = node.Get<std::string>("equation");
  const std::vector<absl::string_view> sides = absl::StrSplit(text, "->");
  const std::vector<absl::string_view> inputs = absl::StrSplit(sides[0], ',');
  if (sides.size() != 2 || inputs.size() > 2 || std::ssize(inputs) != node.num_inputs()) {
    return InvalidArgument("the equation ", Quote(text), " does not suit ", node.num_inputs(),
                           " inputs");
  }
  Equation equation;
  for (const absl::string_view input : inputs) {
    MUSTER_ASSIGN_OR_RETURN(equation.inputs.emplace_back(), Subscript::Parse(FromAbsl(input)));
  }
  MUSTER_ASSIGN_OR_RETURN(equation.output, Subscript::Parse(FromAbsl(sides[1])));
  for (const char letter : equation.output.letters) {
    if (letter == ',' || sides[0].find(letter) == absl::string_view::npos) {
      return InvalidArgument("the output of ", Quote(text), " has a label that no input has");
    }
  }
  return [equation](KernelContext& context) { return Einsum(context, equation); };
}

}  // namespace

void AddEinsumOp(OpTable& ops) { ops.Add("Einsum", "inputs* -> output", MakeEinsum); }

}  // namespace muster::internal
