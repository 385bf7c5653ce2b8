// Federated computations on a device, compared with the CPU.
#include "muster/builder/builder.h"
#include "muster/engine/op_table.h"
#include "muster/executors/context.h"
#include "muster/kernels/standard_ops.h"
#include "muster/values/support/resident.h"
#include "tests/gpu/offload/test_device.h"

namespace muster::testing {
namespace {

// The state is large enough to stay on the device after a loop.
constexpr int64_t kWidth = 512;

Context On(std::shared_ptr<Accelerator> device, std::shared_ptr<const OpTable> ops = nullptr) {
  EngineOptions engine{.ops = std::move(ops), .device = std::move(device)};
  return Context(Must(MakeLocalExecutorFactory({.engine = std::move(engine)})), /*seed=*/7);
}

// One device for the tests that need no options, so that they share its kernels.
std::shared_ptr<Accelerator> Device() {
  static const auto* const device = new std::shared_ptr(OpenTestDevice());
  return *device;
}

using Step = std::function<Expr(const Expr& state, const Expr& batch, const Expr& shared)>;

Expr Decay(const Expr& state, const Expr& batch, const Expr& shared) {
  return state * 0.5F + Sum(batch * shared, {0});
}

// Each client folds its batches with `step`, and halves a result that is large. It gives the sum of
// the results, and each client's own.
Computation Round(const Step& step, const std::function<Expr(const Expr&)>& prepare = {}) {
  return Must(Build(
      "<float32[512]@SERVER,{float32[?,512]*}@CLIENTS>", [&](const Expr& model, const Expr& data) {
        const Expr results = FederatedMap(
            Tuple({FederatedBroadcast(model), data}), [&](const Expr& shared, const Expr& batches) {
              const Expr end = Reduce(
                  prepare ? prepare(batches) : batches, shared,
                  [&](const Expr& state, const Expr& batch) { return step(state, batch, shared); });
              return If(Max(end) > 2.F, [&] { return end * 0.5F; }, [&] { return end; });
            });
        return Tuple({FederatedSum(results), results});
      }));
}

Value Argument(const std::vector<Tensor>& rows) {
  std::vector<Value> clients;
  for (const Tensor& own : rows) clients.emplace_back(Must(Sequence::FromSlices(own, 2)));
  return Value::Tuple({Value::AtServer(Wave({kWidth}, 0)), Value::AtClients(std::move(clients))});
}

std::vector<Tensor> Rows(const std::vector<int>& counts) {
  std::vector<Tensor> rows;
  for (const int count : counts) rows.push_back(Wave({count, kWidth}, std::ssize(rows) + 1));
  return rows;
}

// Batches of 2, so some end with a short one, and one client has none.
const std::vector<int> kUnequal = {4, 7, 0, 1, 6, 3, 9};

TEST_CASE("Unequal clients get the CPU's results, twice to the same bits") {
  const Computation round = Round(Decay);
  const Value argument = Argument(Rows(kUnequal));
  const Context gpu = On(Device());
  const Value first = Must(gpu.Invoke(round, argument));
  CheckClose(first, Must(On(nullptr).Invoke(round, argument)));
  CHECK(gpu.device_use().device_steps == 2 + 4 + 0 + 1 + 3 + 2 + 5);
  CHECK(gpu.device_use().cpu_steps == 0);
  CHECK(Must(gpu.Invoke(round, argument)) == first);
}

TEST_CASE("Many clients run in several groups, whose sums fold in the CPU's order") {
  std::vector<int> counts(300);
  for (size_t i = 0; i < counts.size(); ++i) counts[i] = 1 + static_cast<int>(i % 4);
  const Value argument = Argument(Rows(counts));
  // Each client's result has the CPU's bits, so the sum does only if its order is the same.
  const Computation round = Round(
      [](const Expr& state, const Expr& batch, const Expr&) { return state + Max(batch, {0}); });
  const size_t budget = GENERATE(size_t{0}, size_t{400} << 10);
  CHECK(Must(On(OpenTestDevice({.memory_budget = budget})).Invoke(round, argument)) ==
        Must(On(nullptr).Invoke(round, argument)));
}

TEST_CASE("A step draws the CPU's random numbers, and a shuffle deals the same rows") {
  const Computation round = Round(
      [](const Expr& state, const Expr& batch, const Expr& shared) {
        return Decay(state, Dropout(batch, 0.5), shared);
      },
      [](const Expr& batches) {
        const Attrs element = {{"output_types", std::vector<Attr>{DType::kFloat32}},
                               {"output_shapes", std::vector<Attr>{PartialShape{-1, kWidth}}}};
        return Repeat(RawOp("TorchShuffleDataset", {batches, int64_t{2}, int64_t{1}, int64_t{2}},
                            element, batches.type()),
                      int64_t{2});
      });
  const std::vector<Tensor> rows = Rows(kUnequal);
  const auto resident = internal::MakeResident({rows[1], rows[4]});
  const Value argument = Argument(rows);
  CheckClose(Must(On(Device()).Invoke(round, argument)), Must(On(nullptr).Invoke(round, argument)));
}

TEST_CASE("A loop updates the variables that it captures") {
  const Computation total = Must(Build("float32[?,512]*", [](const Expr& batches) {
    const Variable sum(Zeros(Type::Tensor(DType::kFloat32, {kWidth})));
    const Expr steps = Reduce(batches, 0, [&](const Expr& count, const Expr& batch) {
      sum.AssignAdd(Sum(batch, {0}));
      return count + 1;
    });
    const Expr shrunk = While(
        sum.Read(), [](const Expr& x) { return Max(x) > 0.1F; },
        [](const Expr& x) { return x * 0.5F; });
    return Tuple({steps, sum.Read(), shrunk});
  }));
  const Value batches = Must(Sequence::FromSlices(Wave({6, kWidth}, 1), 2));
  CheckClose(Must(On(Device()).Invoke(total, batches)), Must(On(nullptr).Invoke(total, batches)));
}

TEST_CASE("Resident examples cross to the device once, and others in each round") {
  const Computation round = Round(Decay);
  std::vector<Tensor> rows = Rows({4, 4});
  auto* const element = rows[1].mutable_data<float>();
  const Value argument = Argument(rows);
  auto resident = internal::MakeResident({rows[0], rows[1]});
  const Context gpu = On(Device());
  const Value first = Must(gpu.Invoke(round, argument));
  // This breaks the promise of MakeResident, to show which copy is read.
  element[1] += 1;
  CHECK(Must(gpu.Invoke(round, argument)) == first);
  resident.reset();
  CHECK(Must(gpu.Invoke(round, argument)) != first);
}

TEST_CASE("A check that fails on the device names its client") {
  const Computation round = Round([](const Expr& state, const Expr& batch, const Expr&) {
    Assert(Max(batch) < 5.F, "a value is too large");
    return state + Max(batch, {0});
  });
  std::vector<Tensor> rows = Rows({6, 6, 6});
  rows[1].mutable_data<float>()[2 * kWidth] = 9;
  CHECK_ERROR(On(Device()).Invoke(round, Argument(rows)), kInvalidArgument, "a value is too large",
              "client 1");
}

std::shared_ptr<const OpTable> OpsWith(const std::string& name, Kernel kernel) {
  auto ops = std::make_shared<OpTable>(*StandardOps());
  OpTable one;
  one.Add(name, "x -> y", std::move(kernel));
  ops->Put(name, *one.Find(name));
  return ops;
}

absl::Status HandOn(KernelContext& context) {
  context.SetOutput(0, context.input(0));
  return absl::OkStatus();
}

TEST_CASE("A step with an op that the device lacks is an error, unless the CPU is allowed") {
  const Computation round = Round([](const Expr& state, const Expr& batch, const Expr& shared) {
    return Decay(RawOp("OfMyOwn", {state}, {}, state.type()), batch, shared);
  });
  const auto ops = OpsWith("OfMyOwn", HandOn);
  const Value argument = Argument(Rows(kUnequal));
  CHECK_ERROR(On(Device(), ops).Invoke(round, argument), kUnimplemented, "OfMyOwn", "--allow-cpu");
  const Context lenient = On(OpenTestDevice({.allow_cpu = true}), ops);
  CheckClose(Must(lenient.Invoke(round, argument)), Must(On(nullptr, ops).Invoke(round, argument)));
  CHECK(lenient.device_use().device_steps == 0);
  CHECK(lenient.device_use().cpu_steps == 17);
}

TEST_CASE("A step that disagrees with the CPU is an error") {
  // The change to the state is slight, as that of a weight is.
  const Computation round = Round([](const Expr& state, const Expr& batch, const Expr&) {
    return state + 0.001F * Tanh(Max(batch, {0}) * 0.3F);
  });
  CHECK_ERROR(On(Device(), OpsWith("Tanh", HandOn)).Invoke(round, Argument(Rows({2, 2}))),
              kInternal, "disagrees with the CPU");
}

TEST_CASE("A budget that is too small, and a device that is absent, are errors that say so") {
  CHECK_ERROR(On(OpenTestDevice({.memory_budget = 4096})).Invoke(Round(Decay), Argument(Rows({2}))),
              kResourceExhausted, "budget is 4096 bytes");
  const std::string present = ListDevices().devices.at(0).name;
  for (const char* name : {"opencl:99", "cuda:99", "opencl:x", "tpu", ""}) {
    CHECK_ERROR(OpenDevice(name), kNotFound, "cpu", present);
  }
  CHECK_ERROR(OpenDevice("opencl", {.precision = "half"}), kInvalidArgument, "tf32");
}

}  // namespace
}  // namespace muster::testing
