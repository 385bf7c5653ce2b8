#include "muster/gpu/compiler/fusion.h"

#include <algorithm>
#include <limits>
#include <map>

#include "muster/base/support/mix.h"
#include "muster/gpu/compiler/index.h"
#include "muster/gpu/primitives/functions.h"

namespace muster::gpu {
namespace {

// A node that would take more is stored. This bounds a kernel's text, the depth to which the
// generator recurses, and a kernel's arguments, of which OpenCL promises room for only 64.
constexpr int kMostStatements = 120;
constexpr size_t kMostSources = 12;

// Storing a value costs a write and a read. It is better to compute it again if that takes no more
// than so many loads and simple operations, and reads little more than the value itself would.
constexpr size_t kCheapOperations = 16;
constexpr double kCheapReadRatio = 1.25;

bool IsView(const Node& node) {
  return node.primitive == Primitive::kView || node.primitive == Primitive::kReshape;
}

NodeId IdOf(size_t number) { return static_cast<NodeId>(number); }

// Gives each output a node that is computed straight into the output's buffer.
void ChooseOutputNodes(const Program& program, FusedProgram& fused) {
  for (size_t number = 0; number < program.outputs().size(); ++number) {
    const ProgramOutput& output = program.outputs()[number];
    NodeId id = output.value;
    if (fused[id].primitive == Primitive::kReshape) id = fused[id].operands[0];
    const FusedNode& node = fused[id];
    if (id == output.replaced_input || node.size() == 0) continue;
    if (node.given() || node.output || node.per_client != output.per_client) {
      const Node copy = {Primitive::kReshape, node.dtype, node.shape, {id}, output.per_client};
      id = IdOf(fused.nodes.size());
      fused.nodes.push_back({copy});
    }
    fused[id].stored = true;
    fused[id].output = number;
  }
}

// The matrices whose element [batch, row, column] is at `position` in the node, if BLAS can read
// them in place. Each of the variables stands for the axis of `shape` with its number.
std::optional<StridedMatrices> AsStrided(const Node& node, Index position,
                                         const std::vector<Index>& variables, const Shape& shape) {
  std::array<int64_t, 3> strides = {};
  for (int axis = 0; axis < 3; ++axis) {
    if (shape[axis] == 1) continue;
    const auto found = position.factors.extract(variables[axis].factors.begin()->first);
    if (found) strides[axis] = found.mapped();
  }
  const auto [batch, row, column] = strides;
  if (!position.factors.empty() || batch < 0 ||
      std::max(row, column) > std::numeric_limits<int32_t>::max()) {
    return std::nullopt;
  }
  // One call of BLAS can then step through the batches of all clients.
  if (node.per_client && batch != 0 && batch * shape[0] != node.size()) return std::nullopt;

  const int64_t rows = shape[1];
  const int64_t columns = shape[2];
  if ((columns == 1 || column == 1) && (rows == 1 || row >= columns)) {
    return StridedMatrices{{}, position.constant, batch, std::max(row, columns), 1};
  }
  if ((rows == 1 || row == 1) && (columns == 1 || column >= rows)) {
    return StridedMatrices{{}, position.constant, batch, 1, std::max(column, rows)};
  }
  return std::nullopt;
}

// Looks through as many of the operand's views as strides can stand for. So a matrix and its
// transpose are read from one copy, and a slice of an input from the input.
StridedMatrices FindFactor(const FusedProgram& fused, NodeId id, const Shape& shape) {
  IndexAlgebra algebra;
  std::vector<Index> variables;
  for (const int64_t size : shape) variables.push_back(algebra.Variable("", size));
  Index position = Position(variables, shape);
  StridedMatrices found;
  for (int depth = 0; depth < kMostStatements; ++depth) {
    const Node& node = fused[id];
    if (const auto strided = AsStrided(node, algebra.Expand(position), variables, shape)) {
      found = *strided;
      found.node = id;
    }
    if (!IsView(node)) break;
    id = node.operands[0];
    if (node.primitive == Primitive::kView) {
      if (!IsTotal(node, fused[id].shape)) break;
      position = Position(algebra.Dividends(node, position), fused[id].shape);
    }
  }
  return found;
}

// Has the product read its operands through strides, from nodes that it marks as stored.
void FindFactors(FusedProgram& fused, FusedNode& product) {
  Shape& shape = product.shape;
  auto& [a, b] = product.factors;
  product.terms = fused[product.operands[0]].shape[2];
  b = FindFactor(fused, product.operands[1], {shape[0], product.terms, shape[2]});
  // With one matrix on the right for all batches, those on the left are the rows of one product.
  if (b.batch_stride == 0 && shape[0] * shape[1] <= std::numeric_limits<int32_t>::max()) {
    shape[1] *= std::exchange(shape[0], 1);
  }
  a = FindFactor(fused, product.operands[0], {shape[0], shape[1], product.terms});
  product.operands = {a.node, b.node};
  fused[a.node].stored = fused[b.node].stored = true;
}

// Whether the view swaps the rows and columns of matrices of this shape, and does nothing else.
bool IsTransposeOf(const FusedProgram& fused, const Node& view, const Shape& matrices) {
  const Shape& from = fused[view.operands[0]].shape;
  if (view.size() != from.ElementCount() || !IsTotal(view, from)) return false;
  IndexAlgebra algebra;
  const Index batch = algebra.Variable("", matrices[0]);
  const Index row = algebra.Variable("", matrices[1]);
  const Index column = algebra.Variable("", matrices[2]);
  const Index position = Position({batch, column, row}, {matrices[0], matrices[2], matrices[1]});
  return algebra.Expand(Position(algebra.Dividends(view, position), from)) ==
         Position({batch, row, column}, matrices);
}

// A kernel that reads a matrix across its rows wastes most of what it fetches. So a product that is
// only read transposed, as the gradient of a weight often is, computes its transpose instead.
void TransposeProducts(FusedProgram& fused, const std::vector<bool>& needed) {
  std::vector<int> readers(fused.nodes.size());
  for (size_t number = 0; number < fused.nodes.size(); ++number) {
    if (!needed[number]) continue;
    for (const NodeId id : fused.nodes[number].operands) ++readers[static_cast<size_t>(id)];
  }
  const auto has_one_reader = [&](NodeId id) {
    return readers[static_cast<size_t>(id)] == 1 && !fused[id].output;
  };
  for (size_t number = 0; number < fused.nodes.size(); ++number) {
    FusedNode& view = fused.nodes[number];
    if (!needed[number] || view.primitive != Primitive::kView) continue;
    NodeId id = view.operands[0];
    if (fused[id].primitive == Primitive::kReshape && has_one_reader(id))
      id = fused[id].operands[0];
    FusedNode& product = fused[id];
    if (product.primitive != Primitive::kProduct || !has_one_reader(id) ||
        !IsTransposeOf(fused, view, product.shape)) {
      continue;
    }
    std::swap(product.factors[0], product.factors[1]);
    for (StridedMatrices& factor : product.factors) {
      std::swap(factor.row_stride, factor.column_stride);
    }
    std::swap(product.shape[1], product.shape[2]);
    view.primitive = Primitive::kReshape;
    view.operands.pop_back();
  }
}

// Stores what no kernel can compute in passing. Returns which nodes the outputs need.
std::vector<bool> StoreWhatMustBe(FusedProgram& fused) {
  std::vector<bool> needed(fused.nodes.size());
  for (size_t number = fused.nodes.size(); number-- > 0;) {
    FusedNode& node = fused.nodes[number];
    if (!needed[number] && !node.stored) continue;
    needed[number] = true;
    if (node.primitive == Primitive::kProduct) FindFactors(fused, node);
    for (const NodeId operand : node.operands) needed[static_cast<size_t>(operand)] = true;
    node.stored |= node.primitive == Primitive::kInput || node.primitive == Primitive::kReduce ||
                   node.primitive == Primitive::kScatter || node.primitive == Primitive::kProduct ||
                   (node.primitive == Primitive::kConstant && node.size() > 1);
  }
  return needed;
}

// Which nodes are cheap to compute from those that are stored so far.
std::vector<bool> FindCheapNodes(const FusedProgram& fused) {
  // The operations and loads that an element takes, with the bytes that each reads in all. A key
  // stands for a node and the views on the way to it, so what the generator does once counts once.
  using Work = std::map<uint64_t, double>;
  std::vector<Work> all_work(fused.nodes.size());
  std::vector<bool> cheap(fused.nodes.size());
  for (size_t number = 0; number < fused.nodes.size(); ++number) {
    const FusedNode& node = fused.nodes[number];
    const auto size = static_cast<double>(node.size());
    const double bytes = size * static_cast<double>(ElementSize(node.dtype));
    if (node.stored) {
      all_work[number] = {{number, bytes}};
      cheap[number] = true;
      continue;
    }
    bool simple = node.primitive != Primitive::kRandomBits &&
                  !(node.function && InfoOf(*node.function).costly);
    Work work;
    if (!IsView(node) && !node.given()) work[number] = 0;
    for (const NodeId operand : node.operands) {
      const auto operand_size = static_cast<double>(std::max<int64_t>(fused[operand].size(), 1));
      simple = simple && cheap[static_cast<size_t>(operand)];
      for (const auto& [key, read] : all_work[static_cast<size_t>(operand)]) {
        if (node.primitive == Primitive::kView) {
          work[internal::Mix(key, number)] = read * std::min(1.0, size / operand_size);
        } else {
          work[key] = read;
        }
      }
    }
    double bytes_read = 0;
    for (const auto& [key, read] : work) bytes_read += read;
    cheap[number] = simple && work.size() <= kCheapOperations &&
                    bytes_read <= kCheapReadRatio * std::max(bytes, size * sizeof(float));
    if (cheap[number]) all_work[number] = std::move(work);
  }
  return cheap;
}

// About what share of a view's elements are read from its operand.
double ShareRead(const Node& view, const Shape& operand) {
  double share = 1;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    const auto [least, greatest] = RangeOf(view.maps[axis], view.shape);
    share *=
        std::min(1.0 / static_cast<double>(view.maps[axis].divisor),
                 static_cast<double>(operand[axis]) / static_cast<double>(greatest - least + 1));
  }
  return share;
}

// Stores the nodes whose elements would otherwise be computed more than once, unless they are
// cheap.
void StoreWhatIsReused(FusedProgram& fused, const std::vector<bool>& needed) {
  // How many of a node's elements are computed for each of its uses. A use is a stored node and the
  // views on the way from it. Paths that differ only in elementwise nodes are one use, since the
  // generator computes the element once for them.
  using Uses = std::map<uint64_t, double>;
  constexpr double kMany = std::numeric_limits<double>::infinity();
  constexpr double kRounding = 1.01;

  const std::vector<bool> cheap = FindCheapNodes(fused);
  std::vector<Uses> all_uses(fused.nodes.size());
  for (size_t number = fused.nodes.size(); number-- > 0;) {
    if (!needed[number]) continue;
    FusedNode& node = fused.nodes[number];
    Uses uses = std::move(all_uses[number]);
    const auto size = static_cast<double>(node.size());
    double computed = 0;
    for (const auto& [use, count] : uses) computed += count;
    if (computed > kRounding * size) {
      node.stored |= !cheap[number] && !IsView(node);
      uses = {{number, computed}};  // One sum will do from here on, and keeps the maps small.
    }
    if (node.stored) uses = {{number, size}};

    for (size_t place = 0; place < node.operands.size(); ++place) {
      const Node& operand = fused[node.operands[place]];
      // How many of the operand's elements each of the node's takes, where they do not correspond.
      std::optional<double> ratio;
      if (node.primitive == Primitive::kView) {
        ratio = place == 0 ? ShareRead(node, operand.shape) : 1;
      } else if (node.primitive == Primitive::kRandomBits) {
        ratio = kMany;
      } else if (node.primitive == Primitive::kGather && place == 0) {
        ratio = 1;
      } else if (node.primitive == Primitive::kScatter && place == 1) {
        ratio = kMany;
      } else if (node.primitive == Primitive::kScatter || node.primitive == Primitive::kReduce) {
        ratio = static_cast<double>(operand.size()) / size;
      }
      Uses& operand_uses = all_uses[static_cast<size_t>(node.operands[place])];
      for (const auto& [use, count] : uses) {
        const uint64_t path = ratio ? internal::Mix(internal::Mix(use, number), place) : use;
        operand_uses[path] = count * ratio.value_or(1);
      }
    }
  }
}

// Finds each node's sources and statements, and stores the nodes that have too many.
void StoreWhatIsLarge(FusedProgram& fused, const std::vector<bool>& needed) {
  for (size_t number = 0; number < fused.nodes.size(); ++number) {
    if (!needed[number]) continue;
    FusedNode& node = fused.nodes[number];
    node.statements = 1;
    for (const NodeId id : node.operands) {
      const FusedNode& operand = fused[id];
      node.statements += operand.stored ? 1 : operand.statements;
      if (operand.stored) {
        node.sources.push_back(id);
      } else {
        node.sources.insert(node.sources.end(), operand.sources.begin(), operand.sources.end());
      }
    }
    std::ranges::sort(node.sources);
    node.sources.erase(std::ranges::unique(node.sources).begin(), node.sources.end());
    // A view may be far larger than what it reads, so it is given more room.
    const int room = IsView(node) ? 2 : 1;
    node.stored |= node.statements > room * kMostStatements || node.sources.size() > kMostSources;
  }
}

}  // namespace

FusedProgram Fuse(const Program& program) {
  FusedProgram fused;
  for (const Node& node : program.nodes()) fused.nodes.push_back({node});
  ChooseOutputNodes(program, fused);
  const std::vector<bool> needed = StoreWhatMustBe(fused);
  TransposeProducts(fused, needed);
  StoreWhatIsReused(fused, needed);
  StoreWhatIsLarge(fused, needed);
  return fused;
}

}  // namespace muster::gpu
