// Seeded values of every kind, for round trips.
#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "muster/values/value.h"
#include "tests/support/status.h"

namespace muster::testing {

class RandomValues {
 public:
  explicit RandomValues(uint64_t seed) : random_(seed) {}

  // Of any dtype and bits, NaNs among them. Some have no elements.
  Tensor NextTensor() {
    Shape shape;
    for (size_t rank = Below(4); rank > 0; --rank) shape.push_back(static_cast<int64_t>(Below(5)));
    return Filled(kValueDTypes[Below(kValueDTypes.size())], shape);
  }

  // Tensors in nested tuples, whose names are not sorted.
  Value NextData(int depth = 2) {
    if (depth == 0 || Below(2) == 0) return NextTensor();
    std::vector<Value> elements;
    for (size_t count = 1 + Below(3); count > 0; --count) elements.push_back(NextData(depth - 1));
    std::vector<std::string> names = {"z", "a", "m"};
    names.resize(Below(2) == 0 ? elements.size() : 0);
    return Value::Tuple(std::move(elements), names);
  }

  Value Next(int depth = 2) {
    const Value data = NextData();
    const Type type = Must(data.GetType());
    switch (Below(depth == 0 ? 6 : 8)) {
      case 0:
        return Value::AtServer(data);
      case 1:
        return Value::AtAllClients(data);
      case 2:
        return Value::AtClients(std::vector(Below(3), data), type);
      case 3:
        return Must(Sequence::FromElements(type, std::vector(Below(3), data)));
      case 4:
        return NextComputation(3);
      case 5:
        return data;
      default:
        return Value::Tuple({Next(depth - 1), Value(), Next(depth - 1)}, {"b", "", "a"});
    }
  }

  // Of any form. It need not make sense.
  Computation NextComputation(int depth) {
    using C = Computation;
    const auto child = [&] { return NextComputation(depth - 1); };
    std::optional<Type> type;
    if (Below(2) == 0) type = Type::Function(Must(NextData().GetType()), Type::OfPlacements());
    switch (Below(depth == 0 ? 6 : 11)) {
      case 0:
        return C(C::Intrinsic{"any/uri \xff"}, type);
      case 1:
        return C(C::Reference{"x"}, type);
      case 2:
        return C(C::Literal{NextTensor()}, type);
      case 3:
        return Below(2) == 0 ? C(C::Data{"file:a"}, type) : C(C::Data{"", "a.Type", "\x01"}, type);
      case 4:
        return C(C::PlacementLiteral{Placement::kClients}, type);
      case 5:
        return C(NextLeaf(), type);
      case 6:
        return C(C::Lambda{Below(2) == 0 ? "x" : "", child()}, type);
      case 7:
        return C(C::Block{{{"x", child()}, {"y", child()}}, child()}, type);
      case 8:
        return C(C::Call{child(), Below(2) == 0 ? std::optional(child()) : std::nullopt}, type);
      case 9:
        return C(C::Tuple{{child(), child()}, {"", "b"}}, type);
      default:
        return C(C::Selection{child(), Below(3)}, type);
    }
  }

  size_t Below(size_t limit) { return random_() % limit; }

 private:
  Tensor Filled(DType dtype, const Shape& shape) {
    Tensor out = Must(Tensor::Allocate(dtype, shape));
    for (int64_t i = 0; dtype == DType::kString && i < out.size(); ++i) {
      out.mutable_data<std::string>()[i].assign(Below(200), static_cast<char>(Below(256)));
    }
    for (size_t i = 0; dtype != DType::kString && i < out.byte_size(); ++i) {
      out.mutable_bytes()[i] = static_cast<std::byte>(Below(dtype == DType::kBool ? 2 : 256));
    }
    return out;
  }

  Computation::Leaf NextLeaf() {
    const Attrs attrs = {{"i", int64_t{-7}},
                         {"f", 0.0F},
                         {"b", false},
                         {"s", ""},
                         {"type", DType::kVariant},
                         {"unknown", PartialShape::UnknownRank()},
                         {"tensor", NextTensor()},
                         {"func", FunctionName{"f"}},
                         {"none", Attr()},
                         {"ints", std::vector<int64_t>{0, -1}},
                         {"floats", std::vector<float>{1.5F, 0}},
                         {"shapes", std::vector<PartialShape>{{}, {0, -1}}},
                         {"funcs", std::vector<FunctionName>{{"f"}, {"g"}}}};
    const Node node{"n", "AnyOp", {"x:1", "^y"}, attrs, "/cpu:0"};
    const GraphFunction function{"f",
                                 {{"x", DType::kResource}},
                                 {{"z", DType::kBool, "n:z:0"}, {"a", DType::kInt8, "x"}},
                                 {node},
                                 {"z", "n"},
                                 attrs,
                                 true};
    const Binding all{.elements = {{Binding::Kind::kTensor, "n:0"},
                                   {},
                                   {Binding::Kind::kSequence, "n:1"},
                                   {Binding::Kind::kSerializedSequence, "n:2"}}};
    const std::array<std::optional<Binding>, 3> parameters = {std::nullopt, Binding(), all};
    return {Graph({node}, {function}, 27), parameters[Below(3)], all, "init"};
  }

  std::mt19937_64 random_;
};

}  // namespace muster::testing
