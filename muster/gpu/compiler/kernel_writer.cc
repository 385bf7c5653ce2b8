#include "muster/gpu/compiler/kernel_writer.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "muster/base/status.h"
#include "muster/gpu/compiler/language.h"
#include "muster/gpu/drivers/driver.h"

namespace muster::gpu {

void KernelWriter::Line(std::string_view text) {
  body_.append(2 * scopes_.size(), ' ').append(text).push_back('\n');
}

void KernelWriter::Open(std::string_view head) {
  Line(Concat(head, " {"));
  scopes_.emplace_back();
}

void KernelWriter::Close() {
  scopes_.pop_back();
  Line("}");
}

std::string KernelWriter::Declare(DType dtype, std::string_view expression) {
  std::string name = Concat("v", names_++);
  Line(Concat(TypeName(dtype), " ", name, " = (", TypeName(dtype), ")(", expression, ");"));
  return name;
}

std::string KernelWriter::DeclareShared(DType dtype) {
  std::string name = Concat("s", names_++);
  declarations_ += Concat("  SHARED ", TypeName(dtype), " ", name, "[", kBlockThreads, "];\n");
  return name;
}

Index KernelWriter::Counter(std::string name, int64_t count) {
  // The last block's threads, and a loop's last step, go a little past the count.
  greatest_offset_ = std::max(greatest_offset_, count + 8 * kBlockThreads);
  return algebra_.Variable(std::move(name), count);
}

Index KernelWriter::DeclareIndex(std::string_view expression, int64_t count) {
  std::string name = Concat("i", names_++);
  Line(Concat("const offset ", name, " = (offset)(", expression, ");"));
  return Counter(std::move(name), count);
}

std::string KernelWriter::DefineTerm(int number) {
  const IndexAlgebra::Term term = algebra_.term(number);
  const auto has_term = [&](const Scope& scope) { return std::ranges::count(scope.terms, number); };
  if (term.kind != IndexAlgebra::Kind::kVariable && std::ranges::none_of(scopes_, has_term)) {
    // Unsigned division by a constant takes fewer instructions.
    const char* const operation = term.kind == IndexAlgebra::Kind::kQuotient ? " / " : " % ";
    Line(Concat("const offset ", term.name, " = (offset)((unsigned_offset)(", Text(term.dividend),
                ")", operation, term.divisor, "u);"));
    scopes_.back().terms.push_back(number);
  }
  return term.name;
}

std::string KernelWriter::Text(const Index& index) {
  std::vector<std::string> parts;
  int64_t magnitude = std::abs(index.constant);
  for (const auto& [number, factor] : index.factors) {
    const std::string name = DefineTerm(number);
    parts.push_back(factor == 1 ? name : Concat(factor, " * ", name));
    magnitude += std::abs(factor) * algebra_.term(number).greatest;
  }
  if (index.constant != 0 || parts.empty()) parts.push_back(Concat(index.constant));
  greatest_offset_ = std::max(greatest_offset_, magnitude);
  return Join(parts, " + ");
}

void KernelWriter::Remember(NodeId id, const Index& position, std::string name) {
  scopes_.back().values[{id, algebra_.Expand(position)}] = std::move(name);
}

std::string KernelWriter::Element(NodeId id, const Index& position) {
  Index relative = algebra_.Simplest(position);
  const size_t number =
      std::ranges::find(arguments_, id, &KernelArgument::node) - arguments_.begin();
  if (number == arguments_.size()) {
    arguments_.push_back({id, std::clamp<int64_t>(relative.constant, 0, program_[id].size() - 1)});
  }
  relative.constant -= arguments_[number].offset;
  return Concat("p", number, "[", Text(relative), "]");
}

std::string KernelWriter::Value(NodeId id, const Index& position) {
  // A node of one element has one position, however that is written.
  const Index at = program_[id].size() == 1 ? Index() : position;
  const std::pair key(id, algebra_.Expand(at));
  for (const Scope& scope : scopes_) {
    if (const auto found = scope.values.find(key); found != scope.values.end())
      return found->second;
  }
  std::string name;
  if (program_[id].stored) {
    loads_.push_back({id, key.second});
    name = Declare(program_[id].dtype, Element(id, at));
  } else {
    name = Compute(id, at);
  }
  scopes_.back().values[key] = name;
  return name;
}

std::string KernelWriter::Compute(NodeId id, const Index& position) {
  const Node& node = program_[id];
  const DType from = node.operands.empty() ? node.dtype : program_[node.operands.back()].dtype;
  std::vector<std::string> operands;
  switch (node.primitive) {
    case Primitive::kConstant:
      return Declare(node.dtype, LiteralText(node.constant));
    case Primitive::kIota:
      return Declare(node.dtype, Text(position));
    case Primitive::kRandomBits:
      draws_ = true;
      for (int64_t part = 0; part < 3; ++part) operands.push_back(Value(node.operands[0], {part}));
      operands.push_back(Text(algebra_.Simplest(position)));
      return Declare(node.dtype, Concat("philox(", Join(operands, ", "), ")"));
    case Primitive::kApply:
      for (const NodeId operand : node.operands) operands.push_back(Value(operand, position));
      return Declare(node.dtype, FunctionText(*node.function, from, operands));
    case Primitive::kCast:
      return Declare(node.dtype, CastText(Value(node.operands[0], position), from, node.dtype));
    case Primitive::kBitcast:
      return Declare(node.dtype, BitcastText(Value(node.operands[0], position), from, node.dtype));
    case Primitive::kReshape:
      return Value(node.operands[0], position);
    case Primitive::kView:
      return ComputeView(node, position);
    case Primitive::kGather:
      return ComputeGather(node, position);
    default:
      StopProgram("a kernel cannot compute one element of a primitive that is always stored");
  }
}

std::string KernelWriter::ComputeView(const Node& view, const Index& position) {
  const Shape& from = program_[view.operands[0]].shape;
  std::vector<Index> coordinates = algebra_.Dividends(view, position);
  if (IsTotal(view, from)) return Value(view.operands[0], Position(coordinates, from));

  std::vector<std::string> tests;
  std::map<int, std::string> tested;  // The coordinates that may be out of range, by axis.
  for (int axis = 0; axis < from.rank(); ++axis) {
    const int64_t divisor = view.maps[axis].divisor;
    const auto [least, greatest] = RangeOf(view.maps[axis], view.shape);
    const int64_t last = (from[axis] - 1) * divisor;
    if (divisor == 1 && least >= 0 && greatest <= last) continue;
    const std::string dividend = Concat("(", Text(coordinates[axis]), ")");
    if (least < 0) tests.push_back(Concat(dividend, " >= 0"));
    if (greatest > last) tests.push_back(Concat(dividend, " <= ", last));
    if (divisor > 1) tests.push_back(Concat(dividend, " % ", divisor, " == 0"));
    tested[axis] = divisor > 1 ? Concat(dividend, " / ", divisor) : dividend;
  }
  std::string result = Declare(view.dtype, Value(view.operands[1], {}));
  Open(Concat("if (", Join(tests, " && "), ")"));
  // As new variables, the coordinates have the ranges that the tests have just proved.
  for (const auto& [axis, text] : tested) coordinates[axis] = DeclareIndex(text, from[axis]);
  Line(Concat(result, " = ", Value(view.operands[0], Position(coordinates, from)), ";"));
  Close();
  return result;
}

std::string KernelWriter::ComputeGather(const Node& gather, const Index& position) {
  const Shape& from = program_[gather.operands[0]].shape;
  const std::string place = Value(gather.operands[1], position);
  std::string result = Declare(gather.dtype, "0");
  Open(Concat("if ((ulong)", place, " < ", from[gather.axis], "ul)"));
  std::vector<Index> coordinates = algebra_.Coordinates(position, gather.shape);
  coordinates[gather.axis] = DeclareIndex(place, from[gather.axis]);
  Line(Concat(result, " = ", Value(gather.operands[0], Position(coordinates, from)), ";"));
  Close();
  return result;
}

std::string KernelWriter::Finish() const {
  std::vector<std::string> parameters;
  std::string pointers;
  for (size_t i = 0; i < arguments_.size(); ++i) {
    const Node& node = program_[arguments_[i].node];
    const std::string type = Concat("GLOBAL ", TypeName(node.dtype), "*");
    parameters.push_back(Concat("GLOBAL char* b", i, ", long o", i));
    pointers += Concat("  ", type, " const p", i, " = (", type, ")(b", i, " + o", i, ")",
                       node.per_client ? Concat(" + CLIENT * ", node.size()) : "", ";\n");
  }
  // A GPU has no 64-bit integer unit, and divides such numbers slowly.
  const char* const offset =
      greatest_offset_ > std::numeric_limits<int32_t>::max() ? "long" : "int";
  return Concat(kPrelude, draws_ ? kPhilox : "", "\ntypedef ", offset, " offset;\ntypedef u",
                offset, " unsigned_offset;\n\nKERNEL(", kBlockThreads, ") void ", kKernelName, "(",
                Join(parameters, ", "), ") {\n", declarations_, pointers, body_, "}\n");
}

}  // namespace muster::gpu
