#include <cmath>
#include <numeric>

#include "muster/base/scheduler.h"
#include "muster/engine/support/engine.h"
#include "muster/kernels/random_generator.h"
#include "muster/kernels/standard_ops.h"
#include "tests/support/status.h"

namespace muster::internal {
namespace {

using testing::Must;

absl::StatusOr<Tensor> Run(Engine& engine, const Graph& graph, Tensor x,
                           const RandomKey& key = {}) {
  MUSTER_ASSIGN_OR_RETURN(const auto plan, engine.Compile(graph, {{"x"}, {"y"}}));
  const CancelToken never;
  RunContext run(engine, never, key);
  MUSTER_RETURN_IF_ERROR(plan->Run(run, {&x, 1}, {&x, 1}));
  return x;
}

constexpr int kTiles = 16;
constexpr int kTileSize = 1000;

absl::Status DrawNormals(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const RandomKey key, context.NextRandomKey());
  std::vector<double> values(size_t{kTiles} * kTileSize);
  context.ParallelFor(kTiles, [&](int64_t tile) {
    RandomGenerator generator(key.Derive(tile));
    for (int i = 0; i < kTileSize; ++i) values[tile * kTileSize + i] = generator.Normal();
  });
  context.SetOutput(0, Tensor::Vector<double>(values));
  return absl::OkStatus();
}

TEST_CASE("A user's op draws numbers that follow from the key and the node, on any threads") {
  auto ops = std::make_shared<OpTable>(*StandardOps());
  ops->Add("Noise", "-> y", DrawNormals, OpEffect::kRandom);
  ops->Add("PureNoise", "-> y", DrawNormals);
  Engine serial({.ops = ops, .scheduler = std::make_shared<Scheduler>(1)});
  Engine parallel({.ops = ops, .scheduler = std::make_shared<Scheduler>(4)});
  const Tensor unused = Tensor::Scalar(0);
  const RandomKey key = RandomKey::FromSeed(1);
  const Graph graph({Node{"y", "Noise"}});
  const Tensor drawn = Must(Run(serial, graph, unused, key));
  CHECK(Must(Run(parallel, graph, unused, key)) == drawn);
  CHECK(Must(Run(serial, graph, unused, RandomKey::FromSeed(2))) != drawn);

  // Two independent draws differ by a normal of variance 2. Both bounds are five standard errors.
  const Graph two({{"a", "Noise"}, {"b", "Noise"}, {"y", "Sub", {"a", "b"}}});
  const Tensor difference = Must(Run(parallel, two, unused, key));
  const auto values = difference.values<double>();
  const auto count = static_cast<double>(values.size());
  CHECK(std::abs(std::reduce(values.begin(), values.end()) / count) < 0.056);
  CHECK(std::abs(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / count -
                 2) < 0.112);

  CHECK_ERROR(Run(serial, Graph({Node{"y", "PureNoise"}}), unused, key), kFailedPrecondition,
              "OpEffect::kRandom");
}

TEST_CASE("A user's op that reads only shapes runs once for each dtype and shape") {
  auto ops = std::make_shared<OpTable>(*StandardOps());
  int runs = 0;
  const Kernel count_bytes = [&runs](KernelContext& context) {
    ++runs;
    context.SetOutput(0, Tensor::Scalar<int64_t>(context.input(0).byte_size()));
    return absl::OkStatus();
  };
  ops->Add("Bytes", "x -> y", count_bytes, {.reads_only_shapes = true});
  Engine engine({.ops = ops});
  const Graph graph({{"y", "Bytes", {"x"}}});
  constexpr int kSizes = 128;
  for (int pass = 0; pass < 3; ++pass) {
    for (int64_t size = 0; size < kSizes; ++size) {
      CHECK(Must(Run(engine, graph, Must(Tensor::Zeros(DType::kFloat32, {size})))) ==
            Tensor::Scalar(4 * size));
      CHECK(Must(Run(engine, graph, Must(Tensor::Zeros(DType::kFloat64, {size})))) ==
            Tensor::Scalar(8 * size));
    }
  }
  CHECK(runs == 2 * kSizes);

  // Beyond the bound on keys, the plan runs as it is.
  for (int pass = 0; pass < 2; ++pass) {
    CHECK(Must(Run(engine, graph, Must(Tensor::Zeros(DType::kInt8, {999})))) ==
          Tensor::Scalar<int64_t>(999));
  }
  CHECK(runs == 2 * kSizes + 2);
}

TEST_CASE("A set of inputs names positions from the front, and the last") {
  constexpr InputSet kEnds = {0, -1};
  CHECK(kEnds.Contains(0, 40));
  CHECK(kEnds.Contains(39, 40));
  CHECK_FALSE(kEnds.Contains(31, 40));
  CHECK(InputSet::All().Contains(35, 40));
  CHECK(InputSet::First(2).Contains(1, 3));
  CHECK_FALSE(InputSet::First(2).Contains(2, 3));
}

}  // namespace
}  // namespace muster::internal
