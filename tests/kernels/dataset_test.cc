// What TensorFlow cannot pin down about sequences and datasets: sharing, limits and cancellation.

#include <algorithm>
#include <map>
#include <numeric>

#include "muster/kernels/support/variants.h"
#include "muster/values/support/components.h"
#include "tests/kernels/pipeline.h"

namespace muster::testing {
namespace {

using Numbers = std::vector<int64_t>;

Tensor Count(int64_t count) { return Tensor::Scalar(count); }

Tensor Iota(int64_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return Tensor::Vector<int64_t>(numbers);
}

Pipeline Slices(Tensor rows) { return Pipeline("TensorSliceDataset", {std::move(rows)}); }

Numbers Scalars(const std::vector<Element>& elements) {
  Numbers numbers;
  for (const Element& element : elements) numbers.push_back(element.at(0).scalar<int64_t>());
  return numbers;
}

// A function that applies `op` to its parameters, or calls the function of that name.
GraphFunction Applying(const std::string& name, const std::string& op, const std::string& output,
                       const std::vector<std::string>& parameters = {"x"}) {
  GraphFunction function{name, {}, {{"y", DType::kInt64, "node:" + output + ":0"}}};
  for (const std::string& parameter : parameters) {
    function.parameters.push_back({parameter, DType::kInt64});
  }
  function.nodes = {{"node", op, parameters, {{"_hint", name}}}};
  return function;
}

// A dataset graph as a client writes it, with names and metadata that depend on `serial`.
Graph ClientGraph(int64_t serial, const std::string& op = "Neg") {
  const std::string rows = Concat("Const/_", serial);
  const std::string outer = Concat("map_", serial);
  const std::string inner = Concat("inner_", serial);
  const Attrs declared = {{"metadata", outer},
                          {"output_shapes", std::vector<PartialShape>{{serial}}}};
  Attrs map = declared;
  map.emplace("f", FunctionName{outer});
  return Graph({{"dataset", "_Retval", {"map:0"}, {{"index", 0}}},
                {"map", "MapDataset", {"tensors"}, map},
                {rows, "Const", {}, {{"dtype", DType::kInt64}, {"value", Iota(serial)}}},
                {"tensors", "TensorDataset", {rows}, declared}},
               {Applying(Concat("unused_", serial), "Abs", "y"), Applying(outer, inner, "y"),
                Applying(inner, op, "y")});
}

TEST_CASE("clients that differ only in their data share a graph") {
  const Sequence two = Must(Sequence::FromDatasetGraph(ClientGraph(2), {}));
  const Sequence three = Must(Sequence::FromDatasetGraph(ClientGraph(3), {}));
  const Sequence squares = Must(Sequence::FromDatasetGraph(ClientGraph(3, "Square"), {}));
  CHECK(two.graph().digest() == three.graph().digest());
  CHECK(squares.graph().digest() != three.graph().digest());

  Reader reader;
  CHECK(Must(reader.Read(two)) == std::vector<Element>{{Tensor::Vector<int64_t>({0, -1})}});
  CHECK(Must(reader.Read(squares)) == std::vector<Element>{{Tensor::Vector<int64_t>({0, 1, 4})}});
  CHECK(Value(Must(Sequence::FromDatasetGraph(three.ToDatasetGraph(), {}))) == Value(three));
}

TEST_CASE("a malformed dataset graph is refused") {
  const auto load = [](std::vector<Node> nodes, std::vector<GraphFunction> functions = {}) {
    return Sequence::FromDatasetGraph(Graph(std::move(nodes), std::move(functions)), {});
  };
  const Node result{"dataset", "_Retval", {"map"}};
  const Node map{"map", "MapDataset", {}, {{"f", FunctionName{"f"}}}};
  CHECK_ERROR(load({map}), kInvalidArgument, "_Retval");
  CHECK_ERROR(load({result}), kInvalidArgument, "'map'");
  CHECK_ERROR(load({map, map, result}), kInvalidArgument, "two nodes");
  CHECK_ERROR(load({map, result}), kInvalidArgument, "lacks the function 'f'");
  CHECK_ERROR(load({map, result}, {Applying("f", "f", "y")}), kInvalidArgument, "calls itself");
  CHECK_ERROR(Reader().Read(Pipeline("Neg", {Count(1)})), kInvalidArgument, "expected a dataset");
}

TEST_CASE("components are sorted by name, and elements keep their declared order") {
  const Type type = Must(Type::Parse("<z=int32,a=<int64,<y=bool,x=str>>>"));
  const Value inner = Value::Tuple({int64_t{2}, Value::Tuple({true, "text"}, {"y", "x"})});
  const Value element = Value::Tuple({1, inner}, {"z", "a"});
  CHECK(internal::ComponentOrder(type) == std::vector{1, 3, 2, 0});

  Element components = internal::ToComponents(type, element);
  CHECK(Join(components, " ") == "2 'text' true 1");
  CHECK(Must(internal::FromComponents(type, components)) == element);
  CHECK_ERROR(internal::FromComponents(type, {Count(2)}), kInvalidArgument, "too few");
  components.push_back(Count(2));
  CHECK_ERROR(internal::FromComponents(type, components), kInvalidArgument, "too many");
  components[0] = Iota(2);
  CHECK_ERROR(internal::FromComponents(type, components), kInvalidArgument, "int64[2]");
}

TEST_CASE("batches of slices share their tensor's memory") {
  const Tensor rows = Iota(100);
  const Value columns =
      Value::Tuple({Must(Tensor::Zeros(DType::kBool, {100, 2})), rows}, {"y", "x"});
  const Sequence batches = Must(Sequence::FromSlices(columns, 40));
  CHECK(batches.element_type()->ToString() == "<y=bool[?,2],x=int64[?]>");
  const std::vector<Element> elements = Must(Reader().Read(batches));
  REQUIRE(elements.size() == 3);
  CHECK(elements[2][0] == rows.Rows(80, 20));
  CHECK(elements[2][0].data<int64_t>() == rows.data<int64_t>() + 80);

  CHECK_ERROR(Sequence::FromSlices(Value::Tuple({rows, Iota(3)})), kInvalidArgument, "[100]",
              "[3]");
  CHECK_ERROR(Sequence::FromSlices(Value(1)), kInvalidArgument, "rank 1");
  CHECK_ERROR(Sequence::FromSlices(Value()), kInvalidArgument, "no tensor");
  CHECK_ERROR(Sequence::FromSlices(rows, 0), kInvalidArgument, "batch size");
}

TEST_CASE("a sequence of given elements yields them") {
  const Type type = Must(Type::Parse("int64[?]"));
  const std::vector<Value> elements = {Iota(2), Iota(0), Iota(5)};
  Reader reader;
  CHECK(Must(reader.Read(Must(Sequence::FromElements(type, elements)))) ==
        std::vector<Element>{{Iota(2)}, {Iota(0)}, {Iota(5)}});
  CHECK(Must(reader.Read(Must(Sequence::FromElements(type, {})))).empty());
  CHECK_ERROR(Sequence::FromElements(type, std::vector<Value>{Iota(1), 7}), kInvalidArgument,
              "element 1");
}

TEST_CASE("a dataset and its iterator outlive the call that made them") {
  std::optional<Reader> first(std::in_place);
  const Sequence sequence = Must(Sequence::FromDatasetGraph(ClientGraph(2), {}));
  const Tensor dataset = Must(internal::SequenceToDataset(sequence, first->run));
  const auto iterator = Must(internal::IterateSequence(sequence, first->run));
  first.reset();

  Reader second;
  const std::vector<Element> expected = {{Tensor::Vector<int64_t>({0, -1})}};
  CHECK(Must(second.Read(*iterator)) == expected);
  CHECK(Must(second.Read(Must(internal::DatasetToSequence(dataset, {})))) == expected);
}

TEST_CASE("a shuffle without a seed follows the call's key, and is uniform") {
  const Sequence shuffled =
      Slices(Iota(4)).Then("ShuffleDataset", {Count(4), Count(0), Count(0)}).ToSequence();
  Reader reader;
  Reader twin;
  std::map<Numbers, int> counts;
  for (int i = 0; i < 2400; ++i) {
    const Numbers order = Scalars(Must(reader.Read(shuffled)));
    if (i < 10) CHECK(order == Scalars(Must(twin.Read(shuffled))));
    ++counts[order];
  }
  CHECK(counts.size() == 24);
  for (const auto& [order, count] : counts) {
    CHECK(std::ranges::is_permutation(order, Numbers{0, 1, 2, 3}));
    CHECK(std::abs(count - 100) < 45);  // 4.6 standard deviations.
  }
}

TEST_CASE("stages that never yield stop at the deadline") {
  const Tensor most = Count(std::numeric_limits<int64_t>::max());
  const Pipeline endless = Slices(Iota(3)).Then("RepeatDataset", {Count(-1)});
  const Pipeline pipeline =
      GENERATE_COPY(endless.Then("SkipDataset", {most}), endless.Then("UniqueDataset"),
                    endless.Then("SkipDataset", {most}).Then("IgnoreErrorsDataset"),
                    Slices(Iota(0)).Then("RepeatDataset", {most}));
  Reader reader("", CancelToken::After(absl::Milliseconds(20)));
  CHECK_ERROR(reader.Read(pipeline), kDeadlineExceeded);
}

TEST_CASE("what a stage holds back is bounded") {
  const Tensor many = Count(int64_t{1} << 60);
  const Tensor large = Must(Tensor::Allocate(DType::kUInt8, {int64_t{1} << 24}));
  const Pipeline endless = Pipeline("TensorDataset", {large}).Then("RepeatDataset", {Count(-1)});
  const Pipeline pipeline =
      GENERATE_COPY(endless.Then("ShuffleDataset", {many, Count(1), Count(1)}),
                    endless.Then("BatchDatasetV2", {many, Tensor::Scalar(false)}),
                    endless.Then("CacheDataset", {Tensor::Scalar<std::string>("")}),
                    endless.Then("WindowDataset", {many, many, many, Tensor::Scalar(false)}));
  CHECK_ERROR(Reader().Read(pipeline), kResourceExhausted, "4 GiB");
}

TEST_CASE("a chain of stages is bounded") {
  Pipeline chain("RangeDataset", {Count(0), Count(3), Count(1)});
  for (int i = 1; i < 1024; ++i) chain = std::move(chain).Then("TakeDataset", {Count(2)});
  CHECK(Scalars(Must(Reader().Read(chain))) == Numbers{0, 1});
  CHECK_ERROR(Reader().Read(chain.Then("TakeDataset", {Count(2)})), kResourceExhausted, "1024");

  Pipeline doubled = Slices(Iota(1));
  for (int i = 0; i < 60; ++i) doubled.last = doubled.writer.Add("ZipDataset", {2, doubled.last});
  CHECK_ERROR(Reader().Read(doubled), kResourceExhausted, "in all");
}

// Runs the nodes, whose argument is "x", and gives the last one's output.
absl::StatusOr<Tensor> RunNodes(std::vector<Node> nodes, Tensor x,
                                std::vector<GraphFunction> functions = {}) {
  const internal::GraphCut cut{{"x"}, {nodes.back().name}};
  nodes.push_back({"x", "Placeholder", {}, {{"dtype", x.dtype()}}});
  nodes.push_back({"one", "Const", {}, {{"dtype", DType::kInt64}, {"value", Count(1)}}});
  Reader reader;
  MUSTER_ASSIGN_OR_RETURN(
      const auto plan, reader.engine.Compile(Graph(std::move(nodes), std::move(functions)), cut));
  MUSTER_RETURN_IF_ERROR(plan->Run(reader.run, {&x, 1}, {&x, 1}));
  return x;
}

TEST_CASE("ReduceDataset updates its state in place") {
  const std::vector<DType> state = {DType::kInt64};
  Tensor start = Iota(100);
  const int64_t* const memory = start.data<int64_t>();
  const Tensor sum =
      Must(RunNodes({{"ones", "TensorDataset", {"one"}},
                     {"sum",
                      "ReduceDataset",
                      {"ones", "x"},
                      {{"f", FunctionName{"add"}}, {"Tstate", state}, {"output_types", state}}}},
                    std::move(start), {Applying("add", "AddV2", "z", {"state", "x"})}));
  CHECK(sum.data<int64_t>() == memory);
  CHECK(sum.data<int64_t>()[99] == 100);
}

TEST_CASE("a list is changed in place only by its sole owner") {
  const Node push{"push", "TensorListPushBack", {"x", "one"}, {{"element_dtype", DType::kInt64}}};
  auto list = std::make_shared<internal::TensorList>();
  list->dtype = DType::kInt64;
  const internal::TensorList* const original = list.get();

  const Tensor copy = Must(RunNodes({push}, Tensor::Variant(list)));
  CHECK(copy.object<internal::TensorList>()->items.size() == 1);
  CHECK(original->items.empty());
  const Tensor same = Must(RunNodes({push}, Tensor::Variant(std::move(list))));
  CHECK(same.object<internal::TensorList>() == original);
  CHECK(original->items.size() == 1);
}

TEST_CASE("variants may nest to any depth without overflowing the stack") {
  Tensor nest = Count(1);
  for (int i = 0; i < 200'000; ++i) nest = internal::MakeOptional(Element{std::move(nest)});
  CHECK_ERROR(RunNodes({{"zeros", "ZerosLike", {"x"}}}, std::move(nest)), kInvalidArgument, "nest");
}

}  // namespace
}  // namespace muster::testing
