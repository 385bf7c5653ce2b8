// What TensorFlow cannot answer for variables and queues, because it would wait or has no limit.

#include <string>
#include <vector>

#include "tests/kernels/graph_script.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

Attrs QueueAttrs(Attrs attrs = {}) {
  attrs.insert({{"component_types", std::vector{DType::kInt32}},
                {"shapes", std::vector{PartialShape()}},
                {"shared_name", "jobs"}});
  return attrs;
}

Attrs EnqueueAttrs() { return {{"Tcomponents", std::vector{DType::kInt32}}}; }

TEST_CASE("a wait on a queue that nothing can satisfy fails at once", "[state]") {
  GraphScript script;
  const std::string queue = script.Add("RandomShuffleQueueV2", {},
                                       QueueAttrs({{"capacity", 3}, {"min_after_dequeue", 1}}));
  script.AddOn(queue, "QueueEnqueueManyV2", {Tensor::Vector({1, 2})}, EnqueueAttrs());
  Must(script.Run());
  SECTION("for room") {
    script.AddOn(queue, "QueueEnqueueManyV2", {Tensor::Vector({3, 4})}, EnqueueAttrs());
    CHECK_ERROR(script.Run(), kFailedPrecondition, "'jobs' would wait for ever", "2 of at most 3");
  }
  SECTION("for elements") {
    script.AddOn(queue, "QueueDequeueManyV2", {Tensor::Scalar(2)},
                 {{"component_types", std::vector{DType::kInt32}}});
    CHECK_ERROR(script.Run(), kFailedPrecondition, "'jobs' would wait for ever", "must keep 1");
  }
}

TEST_CASE("a queue that states no capacity still has one", "[state]") {
  const Attrs attrs = QueueAttrs({{"shapes", std::vector{PartialShape({0})}}});
  GraphScript script;
  const std::string queue = script.Add("FIFOQueueV2", {}, attrs);
  script.AddOn(queue, "QueueEnqueueManyV2",
               {Must(Tensor::Zeros(DType::kInt32, {int64_t{1} << 40, 0}))}, EnqueueAttrs());
  CHECK_ERROR(script.Run(), kFailedPrecondition, "at most 16777216");
}

TEST_CASE("variables without a shared name are distinct", "[state]") {
  GraphScript script;
  const std::string first = script.Add("VarHandleOp", {});
  const std::string second = script.Add("VarHandleOp", {});
  script.AddOn(first, "AssignVariableOp", {Tensor::Scalar(1)});
  script.AddOn(second, "AssignVariableOp", {Tensor::Scalar(2)});
  const std::string read = script.AddOn(first, "ReadVariableOp", {});
  CHECK(Must(script.Run({read}))[0].ToString() == "1");
}

TEST_CASE("assigning a variable and reading it copy nothing", "[state]") {
  const Tensor weights = Must(Tensor::Zeros(DType::kFloat32, {100}));
  GraphScript script;
  const std::string variable = script.Add("VarHandleOp", {});
  script.AddOn(variable, "AssignVariableOp", {weights});
  const std::string read = script.AddOn(variable, "ReadVariableOp", {});
  CHECK(Must(script.Run({read}))[0].bytes() == weights.bytes());
}

TEST_CASE("a misused variable gives an error that names the cause", "[state]") {
  GraphScript script;
  const std::string variable = script.Add("VarHandleOp", {}, {{"shared_name", "bias"}});
  script.AddOn(variable, "AssignVariableOp", {Tensor::Vector({1, 2})});
  SECTION("read as another dtype") {
    script.AddOn(variable, "ReadVariableOp", {}, {{"dtype", DType::kFloat32}});
    CHECK_ERROR(script.Run(), kInvalidArgument, "'bias'", "int32[2]", "float32");
  }
  SECTION("assigned another dtype") {
    script.AddOn(variable, "AssignVariableOp", {Tensor::Scalar(true)});
    CHECK_ERROR(script.Run(), kInvalidArgument, "'bias'", "int32[2]", "bool");
  }
  SECTION("used as a table") {
    script.AddOn(variable, "LookupTableSizeV2", {});
    CHECK_ERROR(script.Run(), kInvalidArgument, "expected a table");
  }
}

}  // namespace
}  // namespace muster::testing
