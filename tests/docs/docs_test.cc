// The C++ in the README and the manual, as it is written there.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <filesystem>

#include "muster/builder/builder.h"
#include "muster/cluster/session.h"
#include "muster/engine/op_table.h"
#include "muster/executors/context.h"
#include "muster/kernels/random_generator.h"
#include "muster/kernels/standard_ops.h"
#include "muster/learning/trainer.h"
#include "muster/learning/training.h"
#include "muster/serialization/file.h"
#include "muster/service/remote.h"
#include "muster/service/server.h"
#include "muster/serving/client.h"
#include "muster/serving/server.h"
#include "muster/sites/site_training.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

namespace readme {
#include "README_1.inc"
}  // namespace readme

#include "own-ops_1.inc"
#include "own-ops_3.inc"

TEST_CASE("The README's program succeeds") { CHECK(readme::main() == 0); }

TEST_CASE("The builder's examples compute what the page says") {
#include "builder_1.inc"
  CHECK(Must(Invoke(mean, Value::AtClients({1.F, 2.F}))) == Value::AtServer(1.5F));

  const auto step =
#include "builder_2.inc"
      ;
  const Value zeros = Value::Tuple(
      {Must(Tensor::Zeros(DType::kFloat32, {4, 3})), Must(Tensor::Zeros(DType::kFloat32, {3, 2}))});
  CHECK(Must(Invoke(Must(step), zeros))[0] == Value(1.F));

  const auto share_over =
#include "builder_3.inc"
      ;
  const Value readings = Value::Tuple({Value::AtServer(2.F), Value::AtClients({1.F, 3.F})});
  CHECK(Must(Invoke(Must(share_over), readings)) == Value::AtServer(0.5F));

  const auto sum_below =
#include "builder_4.inc"
      ;
  CHECK(Must(Invoke(Must(sum_below), 5)) == Value(10));

  const auto top_two = Build("float32[3]", [](const Expr& scores) {
    return
#include "builder_5.inc"
        ;
  });
  CHECK(Must(Invoke(Must(top_two), Tensor::Vector({1.F, 9.F, 5.F})))[1] ==
        Value(Tensor::Vector({1, 2})));

  const auto recurrent =
#include "builder_6.inc"
      ;
  // With inputs of 1 and weights of 0, every state is tanh(1).
  Tensor ones = Must(Tensor::Allocate(DType::kFloat32, {3, 2, 8}));
  std::ranges::fill(ones.mutable_values<float>(), 1.F);
  const Value no_weights = Must(Tensor::Zeros(DType::kFloat32, {8, 8}));
  const Value gradient = Must(Invoke(Must(recurrent), Value::Tuple({ones, no_weights})));
  const double square = std::pow(std::tanh(1.0), 2);
  CHECK(gradient.tensor().values<float>()[0] == Approx(2 * square * (1 - square) / 8));
}

TEST_CASE("A saved computation loads") {
  const ScratchFolder folder;
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(folder.path());
  const Computation computation = Must(Build("int32", [](const Expr& x) { return x + 1; }));
#include "file-format_1.inc"
  std::filesystem::current_path(before);
  CHECK(Must(Invoke(again, 1)) == Value(2));
}

TEST_CASE("An op of one's own runs") {
#include "own-ops_2.inc"
  const auto shrink = [](const Expr& x) { return RawOp("Shrink", {x}, {}, x.type()); };
  CHECK(Must(Context(Must(factory)).Invoke(Must(Build("float32", shrink)), 3.F)) == Value(2.F));
}

TEST_CASE("An op of one's own draws noise that a seed repeats") {
  auto ops = std::make_shared<OpTable>(*StandardOps());
#include "own-ops_4.inc"
  const auto add_noise = [](const Expr& x) { return RawOp("AddNoise", {x}, {}, x.type()); };
  const Computation noisy = Must(Build("float32[5000]", add_noise));
  const Value zeros = Must(Tensor::Zeros(DType::kFloat32, {5000}));
  const auto run = [&](uint64_t seed) {
    const auto factory = Must(MakeLocalExecutorFactory({.engine = {.ops = ops}}));
    return Must(Context(factory, seed).Invoke(noisy, zeros));
  };
  CHECK(run(1) == run(1));
  CHECK(run(1) != run(2));
}

// These name fixed addresses, or train at length, so they are compiled and not run.

[[maybe_unused]] void ServeAndDrive(const std::shared_ptr<ExecutorFactory>& factory,
                                    const Computation& round, const Value& argument) {
#include "remote_1.inc"
}

[[maybe_unused]] void DriveTff(const Computation& round, const Value& argument) {
#include "tff_1.inc"
}

[[maybe_unused]] void ServeAPolicy(const Value& initial, const Value& improved,
                                   const Value& observation) {
#include "serving_1.inc"
}

[[maybe_unused]] void RunOnACluster() {
#include "cluster_1.inc"
}

TEST_CASE("The trainer's example learns its line") {
#include "algorithms_1.inc"
  Must(status);
  CHECK(trainer->tensors().weights[0].tensor().scalar<float>() == Approx(3));
}

[[maybe_unused]] void ReadFromAnotherTask() {
#include "cluster_3.inc"
}

[[maybe_unused]] void TrainAModel() {
#include "training_1.inc"
}

[[maybe_unused]] void TrainOnSites() {
#include "sites_1.inc"
}

}  // namespace
}  // namespace muster::testing
