// Compares the rules with the CPU's kernels, on every case of tests/oracle that has a static step.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "muster/gpu/compiler/executable.h"
#include "muster/kernels/standard_ops.h"
#include "muster/kernels/support/cast.h"
#include "tests/gpu/lowering/interpreter.h"
#include "tests/gpu/lowering/lowered_case.h"
#include "tests/gpu/test_driver.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

// What docs/reference/gpu-ops.md says that a device cannot do.
bool IsKnownLimit(const absl::Status& status) {
  const auto says = [&](absl::string_view text) {
    return status.message().find(text) != absl::string_view::npos;
  };
  return says("there is no static step") || says("do not have the op") ||
         says("do not have the dtype") || says("cannot compute with the dtype") ||
         says("repeats a label") || says("cannot take the bits");
}

bool HasFloat(const GoldenCase& golden, int category) {
  const auto has = [&](auto values) {
    return std::ranges::any_of(values, [&](auto x) { return std::fpclassify(x) == category; });
  };
  return std::ranges::any_of(golden.inputs, [&](const Tensor& input) {
    return (input.dtype() == DType::kFloat32 && has(input.values<float>())) ||
           (input.dtype() == DType::kFloat64 && has(input.values<double>()));
  });
}

// Where that page says that a device's results differ from the CPU's.
bool IsKnownDifference(const GoldenCase& golden) {
  const std::string& op = golden.op;
  return HasFloat(golden, FP_SUBNORMAL) ||
         (op == "TopKV2" && golden.name.ends_with("sorted=False")) ||
         ((op == "UnsortedSegmentMin" || op == "UnsortedSegmentMax") && HasFloat(golden, FP_NAN)) ||
         (op == "DepthwiseConv2dNativeBackpropInput" && HasFloat(golden, FP_INFINITE)) ||
         (op == "ResizeBilinearGrad" && golden.expected[0].dtype() == DType::kFloat64);
}

std::vector<GoldenCase> AllCases() {
  std::vector<GoldenCase> cases = FurtherCases();
  for (const char* const family :
       {"array", "control", "elementwise", "features", "grappler", "image", "linalg", "lists", "nn",
        "random", "reductions", "special", "state", "variants"}) {
    for (GoldenCase& golden : ReadGoldenCases(family)) {
      if (golden.error.empty() && !IsKnownDifference(golden)) cases.push_back(std::move(golden));
    }
  }
  return cases;
}

// The cases of sparse optimisers repeat an index, which a device refuses. So they get others.
void SeparateRepeatedIndices(internal::Engine& engine, LoweredCase& lowered) {
  const absl::Status status = lowered.Run(engine, Interpret).status();
  if (status.message().find("an index is repeated") == absl::string_view::npos) return;
  for (Tensor& argument : lowered.arguments) {
    if (argument.shape() != Shape{3} || !IsInteger(argument.dtype())) continue;
    argument = Must(internal::Cast(Tensor::Vector({2, 0, 1}), argument.dtype()));
  }
}

std::set<std::string> OpsOf(const internal::StaticStep& step) {
  std::set<std::string> ops;
  for (const internal::StaticNode& node : step.nodes) {
    if (node.kernel) ops.insert(node.op);
  }
  return ops;
}

// The same case with one integer of an argument changed, which may put an index out of range.
std::vector<LoweredCase> Spoiled(const LoweredCase& original) {
  std::vector<LoweredCase> cases;
  for (size_t i = 0; i < original.arguments.size(); ++i) {
    const Tensor& argument = original.arguments[i];
    const bool is_index = argument.dtype() == DType::kInt32 || argument.dtype() == DType::kInt64;
    if (!is_index || argument.size() == 0) continue;
    for (const int64_t number : {-1, 0, 1000}) {
      Tensor& spoiled = cases.emplace_back(original).arguments[i];
      spoiled.MakeUnique();
      std::memcpy(spoiled.mutable_bytes(), &number, ElementSize(spoiled.dtype()));
    }
  }
  return cases;
}

std::vector<Tensor> RunOnDevice(const gpu::Program& program, std::span<const Tensor> inputs) {
  const std::shared_ptr<gpu::Driver>& driver = TestDriver();
  const auto executable = Must(gpu::Executable::Compile(driver, program));
  std::vector<gpu::Buffer> in;
  for (const Tensor& input : inputs) {
    in.push_back(Must(driver->Allocate(input.byte_size())));
    Must(driver->Write({input.bytes(), input.byte_size()}, in.back()));
  }
  std::vector<Tensor> outputs;
  std::vector<gpu::Buffer> out;
  for (const gpu::ProgramOutput& output : program.outputs()) {
    outputs.push_back(
        Must(Tensor::Allocate(program.dtype(output.value), program.shape(output.value))));
    out.push_back(Must(driver->Allocate(outputs.back().byte_size())));
  }
  Must(executable->Run(1, in, out, Must(driver->Allocate(executable->WorkspaceBytes(1)))));
  for (size_t i = 0; i < outputs.size(); ++i) {
    Must(driver->Read(out[i], {outputs[i].mutable_bytes(), outputs[i].byte_size()}));
  }
  return outputs;
}

// Runs the first case that has the op, for each of the ops.
void CompareOnDevice(std::set<std::string> ops) {
  internal::Engine engine(GoldenEngineOptions());
  for (const GoldenCase& golden : AllCases()) {
    if (!golden.op.empty() && !ops.contains(golden.op)) continue;
    absl::StatusOr<LoweredCase> lowered = LoweredCase::Of(engine, golden);
    if (!lowered.ok()) continue;
    size_t fresh = 0;
    for (const std::string& op : OpsOf(lowered->step)) fresh += ops.erase(op);
    if (fresh == 0) continue;
    SeparateRepeatedIndices(engine, *lowered);
    INFO(golden.Describe());
    CHECK(lowered->Disagreement(engine, RunOnDevice).value_or("") == "");
  }
  CHECK(Join(ops, " ") == "");
}

TEST_CASE("every rule gives the CPU's results, and fails where the CPU does") {
  internal::Engine engine(GoldenEngineOptions());
  const std::vector<std::string> ops = gpu::LoweredOps();
  std::set<std::string> untested(ops.begin(), ops.end());
  int failing = 0;
  int compared = 0;
  for (const GoldenCase& golden : AllCases()) {
    if (!golden.op.empty() && !std::ranges::binary_search(ops, golden.op)) continue;
    absl::StatusOr<LoweredCase> lowered = LoweredCase::Of(engine, golden);
    if (!lowered.ok()) {
      if (!IsKnownLimit(lowered.status()))
        FAIL_CHECK(golden.Describe() << "\n" << lowered.status());
      continue;
    }
    for (const std::string& op : OpsOf(lowered->step)) untested.erase(op);
    std::vector<Tensor> recorded = Must(lowered->RunOnCpu(engine));
    if (!golden.expected.empty()) recorded.resize(golden.expected.size());
    if (const auto mismatch = golden.expected.empty() ? std::nullopt : golden.Mismatch(recorded)) {
      FAIL_CHECK(golden.Describe() << "\nthe static step is wrong: " << *mismatch);
    }
    SeparateRepeatedIndices(engine, *lowered);
    if (const auto difference = lowered->Disagreement(engine, Interpret)) {
      FAIL_CHECK(golden.Describe() << "\n" << *difference);
      continue;
    }
    ++compared;
    if (recorded.empty() || recorded[0].size() == 0) continue;
    for (const LoweredCase& spoiled : Spoiled(*lowered)) {
      failing += spoiled.RunOnCpu(engine).ok() ? 0 : 1;
      const auto difference = spoiled.Disagreement(engine, Interpret);
      if (difference && difference->find("an index is repeated") == std::string::npos) {
        FAIL_CHECK(golden.Describe() << "\nwith an integer changed: " << *difference);
        break;
      }
    }
  }
  CHECK(Join(untested, " ") == "");
  CHECK(failing > 400);
  CHECK(compared > 3000);
}

TEST_CASE("the rules with the most intricate views give the CPU's results on a device") {
  CompareOnDevice({"Conv2DBackpropInput", "CumulativeLogsumexp", "DepthwiseConv2dNative",
                   "GatherNd", "StatelessRandomNormal", "StridedSliceGrad", "TopKV2",
                   "TorchAttentionGrad", "TorchMaxPoolGrad", "TorchResample"});
}

// It compiles several hundred kernels, so it runs only when it is named.
TEST_CASE("every rule gives the CPU's results on a device", "[.every rule]") {
  const std::vector<std::string> ops = gpu::LoweredOps();
  CompareOnDevice({ops.begin(), ops.end()});
}

TEST_CASE("what a device cannot run is an error that names the op") {
  auto ops = std::make_shared<OpTable>(*StandardOps());
  ops->Add("Neg", "x -> y", ops->Find("Abs")->factory, OpTraits{.elementwise = true});
  internal::Engine engine({.ops = ops});
  const Tensor x = Tensor::Vector({1.0F, 2.0F});
  CHECK_ERROR(LoweredCase::Of(engine, CaseOf("Lgamma", {x})), kUnimplemented, "Lgamma node",
              "do not have the op");
  CHECK_ERROR(LoweredCase::Of(engine, CaseOf("Cast", {x}, {{"DstT", DType::kComplex64}})),
              kUnimplemented, "Cast node", "complex64");
  CHECK_ERROR(LoweredCase::Of(engine, CaseOf("Neg", {x})), kUnimplemented, "Neg node", "replaced");
}

TEST_CASE("a failed check names its op and says what was wrong") {
  internal::Engine engine(GoldenEngineOptions());
  LoweredCase lowered = Must(LoweredCase::Of(
      engine, CaseOf("Gather", {Tensor::Vector({1.0F, 2.0F}), Tensor::Vector({1, 0})})));
  CHECK(Must(lowered.Run(engine, Interpret)) == std::vector{Tensor::Vector({2.0F, 1.0F})});
  lowered.arguments[1] = Tensor::Vector({1, 2});
  CHECK_ERROR(lowered.Run(engine, Interpret), kInvalidArgument, "Gather node", "range [0, 2)");
}

}  // namespace
}  // namespace muster::testing
