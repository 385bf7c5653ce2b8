#include "tests/gpu/twin_program.h"

#include <algorithm>
#include <cmath>

#include "muster/base/text.h"
#include "muster/engine/support/engine.h"
#include "muster/kernels/standard_ops.h"
#include "muster/kernels/support/cast.h"
#include "tests/gpu/test_driver.h"

namespace muster::testing {
namespace {

void CheckClose(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (!IsFloating(expected.dtype())) {
    INFO(actual.ToString() << " should be " << expected.ToString());
    CHECK((actual == expected));
    return;
  }
  const Tensor got = Must(internal::Cast(actual, DType::kFloat64));
  const Tensor wanted = Must(internal::Cast(expected, DType::kFloat64));
  for (int64_t i = 0; i < got.size(); ++i) {
    const double a = got.data<double>()[i];
    const double b = wanted.data<double>()[i];
    const bool close = std::isfinite(b) ? std::abs(a - b) <= tolerance * std::max(1.0, std::abs(b))
                                        : a == b || (std::isnan(a) && std::isnan(b));
    if (!close) {
      FAIL_CHECK("element " << i << " is " << a << " and not " << b);
      return;
    }
  }
  SUCCEED();
}

// Filled with ones, so that an element which is never written, or read too early, shows as a NaN.
gpu::Buffer Spoiled(size_t bytes) {
  gpu::Buffer buffer = Must(TestDriver()->Allocate(bytes));
  Must(TestDriver()->Write(std::vector(bytes, std::byte{0xFF}), buffer));
  return buffer;
}

}  // namespace

Tensor OnCpu(const std::string& op, const std::vector<Tensor>& inputs, const Attrs& attrs) {
  static internal::Engine engine({.ops = StandardOps()});
  std::vector<Node> nodes;
  std::vector<std::string> feeds;
  for (const Tensor& input : inputs) {
    feeds.push_back(Concat("input", feeds.size()));
    nodes.push_back(
        {.name = feeds.back(), .op = "Placeholder", .attrs = {{"dtype", input.dtype()}}});
  }
  nodes.push_back({"result", op, feeds, attrs});
  const auto plan = Must(engine.Compile(Graph(nodes), {feeds, {"result"}}));
  const CancelToken never;
  internal::RunContext run(engine, never, RandomKey::FromSeed(1));
  std::vector<Tensor> arguments = inputs;
  Tensor result;
  Must(plan->Run(run, arguments, {&result, 1}));
  return result;
}

Tensor Integers(const std::vector<int64_t>& values) { return Tensor::Vector<int64_t>(values); }

Twin TwinProgram::Given(std::vector<Tensor> values, gpu::Sharing sharing) {
  const gpu::NodeId id = Input(values[0].dtype(), values[0].shape(), sharing);
  return given_.emplace_back(Twin{id, std::move(values)});
}

Twin TwinProgram::Shared(const Tensor& value) {
  return Given(std::vector(kClients, value), gpu::Sharing::kShared);
}

Twin TwinProgram::Random(Shape shape, gpu::Sharing sharing, DType dtype, double low, double high) {
  std::vector<Tensor> values;
  for (int client = 0; client < kClients; ++client) {
    Tensor numbers = Must(Tensor::Allocate(DType::kFloat64, shape));
    for (double& number : numbers.mutable_values<double>()) {
      number = std::uniform_real_distribution(low, high)(random_);
      if (!IsFloating(dtype)) number = std::floor(number);
    }
    values.push_back(Must(internal::Cast(numbers, dtype)));
  }
  return sharing == gpu::Sharing::kShared ? Shared(values[0]) : Given(values);
}

Twin TwinProgram::Pair(gpu::NodeId id, const std::string& op, const std::vector<Twin>& inputs,
                       const Attrs& attrs) {
  INFO(op);
  Must(status());
  Twin twin{id};
  for (int client = 0; client < kClients; ++client) {
    std::vector<Tensor> tensors;
    for (const Twin& input : inputs) tensors.push_back(input.values[client]);
    twin.values.push_back(OnCpu(op, tensors, attrs));
  }
  REQUIRE(Concat(dtype(id), shape(id)) == Concat(twin.values[0].dtype(), twin.shape()));
  return twin;
}

void TwinProgram::Expect(const Twin& value, std::string label, double tolerance) {
  Output(value, gpu::Sharing::kPerClient);
  expected_.push_back({value, std::move(label), tolerance});
}

void TwinProgram::ExpectUpdate(const Twin& input, const Twin& value, double tolerance) {
  Update(input, value);
  const int number = std::ranges::find(given_, input.id, &Twin::id) - given_.begin();
  expected_.push_back({value, Concat("the update of input ", number), tolerance, number});
}

std::vector<std::vector<Tensor>> TwinProgram::Run(gpu::Executable& executable, int first, int count,
                                                  int times) {
  gpu::Driver& driver = *TestDriver();
  std::vector<gpu::Buffer> inputs;
  std::vector<gpu::Buffer> outputs;
  std::vector<gpu::Buffer> places;
  for (const Twin& input : given_) inputs.push_back(Spoiled(count * input.values[0].byte_size()));
  for (const Expected& expected : expected_) {
    if (expected.input < 0) outputs.push_back(Spoiled(count * expected.twin.values[0].byte_size()));
    places.push_back(expected.input < 0 ? outputs.back() : inputs[expected.input]);
  }
  const gpu::Buffer workspace = Spoiled(executable.WorkspaceBytes(count));

  std::vector<std::vector<Tensor>> earlier;
  for (int time = 0; time < times; ++time) {
    for (size_t i = 0; i < given_.size(); ++i) {
      for (int client = 0; client < (node(given_[i]).per_client ? count : 1); ++client) {
        const Tensor& tensor = given_[i].values[first + client];
        const size_t bytes = tensor.byte_size();
        Must(driver.Write({tensor.bytes(), bytes}, inputs[i].Part(client * bytes, bytes)));
      }
    }
    for (const gpu::Buffer& output : outputs)
      Must(driver.Write(std::vector(output.size, std::byte{0xFF}), output));
    Must(executable.Run(count, inputs, outputs, workspace));
    std::vector<std::vector<Tensor>> results(expected_.size());
    for (size_t i = 0; i < expected_.size(); ++i) {
      const bool shared = expected_[i].input >= 0 && !node(given_[expected_[i].input]).per_client;
      for (int client = 0; client < count; ++client) {
        Tensor& tensor = results[i].emplace_back(Tensor::Like(expected_[i].twin.values[0]));
        const size_t bytes = tensor.byte_size();
        Must(driver.Read(places[i].Part(shared ? 0 : client * bytes, bytes),
                         {tensor.mutable_bytes(), bytes}));
      }
    }
    if (time > 0) CHECK((results == earlier));
    earlier = results;
  }
  return earlier;
}

std::unique_ptr<gpu::Executable> TwinProgram::Check() {
  auto executable = Must(gpu::Executable::Compile(TestDriver(), *this));
  // On CUDA the second run is captured, and the third is a replay.
  const auto results = Run(*executable, 0, kClients, 3);
  const auto alone = Run(*executable, kClients - 1, 1, 1);
  for (size_t i = 0; i < expected_.size(); ++i) {
    const Expected& expected = expected_[i];
    for (int client = 0; client < kClients; ++client) {
      INFO(expected.label << " of client " << client);
      CheckClose(results[i][client], expected.twin.values[client], expected.tolerance);
    }
    INFO(expected.label << " of a client alone");
    const bool same_bits = TestDriver()->info().api == gpu::Api::kOpenCl;
    CheckClose(alone[i][0], results[i].back(), same_bits ? 0 : expected.tolerance);
  }
  return executable;
}

}  // namespace muster::testing
