// A user's layer below the federating executor.
#include "muster/executors/tracing.h"
#include "tests/executors/stacks.h"

namespace muster::testing {
namespace {

constexpr int kClients = 20;
constexpr int64_t kElements = 1000;

struct CountingCaller final : DirectCaller {
  absl::StatusOr<Value> Call(const Value& function, std::optional<Value> argument,
                             const RandomKey& key, const CancelToken& cancel) override {
    ++calls;
    return child->Call(function, std::move(argument), key, cancel);
  }

  std::shared_ptr<DirectCaller> child;
  std::atomic<int> calls = 0;
};

class CountingLayer final : public HandlesOnly {
 public:
  explicit CountingLayer(std::shared_ptr<Executor> child) : HandlesOnly(std::move(child)) {
    caller_->child = child_->direct_caller();
  }

  std::shared_ptr<DirectCaller> direct_caller() override { return caller_; }
  int calls() const { return caller_->calls; }

 private:
  const std::shared_ptr<CountingCaller> caller_ = std::make_shared<CountingCaller>();
};

using Layer = std::function<std::shared_ptr<Executor>(std::shared_ptr<Executor>)>;

// Folds the clients' numbers with the layer over their executor. Returns how often the fold got an
// accumulator that something else also held, and so could not be written in place.
int CountSharedAccumulators(const Layer& layer) {
  const auto shared = std::make_shared<std::atomic<int>>(0);
  auto ops = std::make_shared<OpTable>(*StandardOps());
  ops->Add(
      "NoteIfShared", "x -> y",
      [shared](KernelContext& context) {
        Tensor state = context.TakeInput(0);
        if (!state.unique()) ++*shared;
        context.SetOutput(0, std::move(state));
        return absl::OkStatus();
      },
      OpEffect::kStateful);
  const auto local = MakeLambdaExecutor(MakeEagerExecutor({.ops = ops}));
  const auto stack =
      MakeLambdaExecutor(MakeFederatingExecutor(local, layer(local), {.num_clients = kClients}));

  const Computation fold = Function("{int32}@CLIENTS", [](const Expr& x) {
    return FederatedAggregate(
        x, Zeros(Type::Tensor(DType::kInt32, {kElements})),
        [](const Expr& sum, const Expr& i) {
          return RawOp("NoteIfShared", {sum}, {}, sum.type()) + i;
        },
        [](const Expr& a, const Expr& b) { return a + b; }, [](const Expr& sum) { return sum; });
  });
  const std::vector<int32_t> sums(kElements, kClients * (kClients - 1) / 2);
  CHECK(Must(Apply(*stack, fold, Numbers(kClients))) ==
        Value::AtServer(Tensor::Vector<int32_t>(sums)));
  return *shared;
}

TEST_CASE("A user's layer with a direct caller sees each call, and folds stay in place") {
  std::shared_ptr<CountingLayer> layer;
  const int shared = CountSharedAccumulators([&](std::shared_ptr<Executor> child) {
    layer = std::make_shared<CountingLayer>(std::move(child));
    return layer;
  });
  CHECK(shared == 1);  // The zero, which the pass holds too.
  CHECK(layer->calls() == kClients);
}

TEST_CASE("A layer that has only handles gives the same sum from shared accumulators") {
  CHECK(CountSharedAccumulators([](std::shared_ptr<Executor> child) {
          return std::make_shared<HandlesOnly>(std::move(child));
        }) == kClients);
}

TEST_CASE("Tracing keeps folds in place, and records a direct call as it does one by handles") {
  const auto traced = [](bool direct, int expected_shared) {
    const auto trace = std::make_shared<Trace>();
    CHECK(CountSharedAccumulators([&](std::shared_ptr<Executor> child) {
            if (!direct) child = std::make_shared<HandlesOnly>(child);
            return MakeTracingExecutor(child, trace);
          }) == expected_shared);
    std::vector<std::string> lines;
    for (const Trace::Event& event : trace->events()) {
      lines.push_back(Concat(event.value, "=", event.method, "(", Join(event.inputs, ","), ")"));
    }
    return lines;
  };
  const std::vector<std::string> direct = traced(true, 1);
  CHECK(direct.size() == size_t{4} * kClients);
  CHECK(direct == traced(false, kClients));
}

}  // namespace
}  // namespace muster::testing
