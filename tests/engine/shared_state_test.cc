// Runs that share state, and wait for each other on coroutines.

#include "muster/engine/support/shared_state.h"

#include <numeric>

#include "muster/base/scheduler.h"
#include "muster/engine/support/engine.h"
#include "muster/kernels/standard_ops.h"
#include "tests/support/status.h"

namespace muster::internal {
namespace {

using testing::Must;
using Tensors = std::vector<Tensor>;

// A queue of two int32 scalars, on a scheduler with one thread.
class Site {
 public:
  Pending<Tensors> Add(const std::vector<int32_t>& values, const CancelToken& cancel = {}) {
    return Start({.feeds = {"x"}, .targets = {"add"}}, {Tensor::Vector<int32_t>(values)}, cancel);
  }
  Pending<Tensors> Take(int32_t count, const CancelToken& cancel = {}, std::string op = "take") {
    return Start({.feeds = {"x"}, .fetches = {std::move(op)}}, {Tensor::Scalar(count)}, cancel);
  }
  Tensors Do(const GraphCut& cut, Tensors feeds = {}) {
    return Must(Start(cut, std::move(feeds), {}).Wait());
  }

  Pending<Tensors> Start(const GraphCut& cut, Tensors feeds, const CancelToken& cancel) {
    return RunAsCoroutine(scheduler_,
                          [this, plan = Must(engine_.Compile(graph_, cut)),
                           feeds = std::move(feeds), cancel]() mutable -> absl::StatusOr<Tensors> {
                            RunContext run(engine_, cancel, {}, {.shared = &state_});
                            Tensors results(plan->num_results());
                            MUSTER_RETURN_IF_ERROR(plan->Run(run, feeds, results));
                            return results;
                          });
  }

 private:
  static Graph MakeGraph() {
    const std::vector dtypes = {DType::kInt32};
    const Attrs queue = {
        {"component_types", dtypes}, {"shapes", std::vector{PartialShape()}}, {"capacity", 2}};
    const Attrs taken = {{"component_types", dtypes}};
    return Graph({{"queue", "FIFOQueueV2", {}, queue},
                  {"add", "QueueEnqueueManyV2", {"queue", "x"}, {{"Tcomponents", dtypes}}},
                  {"take", "QueueDequeueManyV2", {"queue", "x"}, taken},
                  {"take_up_to", "QueueDequeueUpToV2", {"queue", "x"}, taken},
                  {"close", "QueueCloseV2", {"queue"}},
                  {"abort", "QueueCloseV2", {"queue"}, {{"cancel_pending_enqueues", true}}}});
  }

  const Graph graph_ = MakeGraph();
  Engine engine_{{.ops = StandardOps()}};
  SharedState state_;
  const std::shared_ptr<Scheduler> scheduler_ = std::make_shared<Scheduler>(1);
};

std::string Text(Pending<Tensors> result) { return Must(std::move(result).Wait())[0].ToString(); }
std::string Text(const std::vector<int32_t>& values) {
  return Tensor::Vector<int32_t>(values).ToString();
}

TEST_CASE("A thousand runs wait on one thread, and are served in order") {
  Site site;
  std::vector<Pending<Tensors>> takers;
  std::vector<int32_t> values(1000);
  std::iota(values.begin(), values.end(), 0);
  for (size_t i = 0; i < values.size(); ++i) takers.push_back(site.Take(1));
  CHECK_FALSE(takers.front().ready());
  Must(site.Add(values).Wait());
  for (const int32_t value : values) REQUIRE(Text(std::move(takers[value])) == Text({value}));
}

TEST_CASE("A batch larger than its queue passes through it") {
  Site site;
  Pending<Tensors> added = site.Add({1, 2, 3, 4, 5});
  CHECK_FALSE(added.ready());
  CHECK(Text(site.Take(5)) == Text({1, 2, 3, 4, 5}));
  Must(std::move(added).Wait());
}

TEST_CASE("A cancelled wait gives back what it had taken") {
  Site site;
  Must(site.Add({1, 2}).Wait());
  const CancelSource cancel;
  Pending<Tensors> taker = site.Take(3, cancel.token());
  cancel.Cancel();
  CHECK_ERROR(std::move(taker).Wait(), kCancelled, "cancelled");
  CHECK(Text(site.Take(2)) == Text({1, 2}));
}

TEST_CASE("Closing a queue ends its waits") {
  Site site;
  SECTION("a taker gets what is left, or fails") {
    Must(site.Add({1}).Wait());
    Pending<Tensors> whole = site.Take(2);
    Pending<Tensors> partial = site.Take(2, {}, "take_up_to");
    site.Do({.targets = {"close"}});
    CHECK_ERROR(std::move(whole).Wait(), kOutOfRange, "holds 1 of the 2");
    const std::string left = Text(std::move(partial));
    CHECK(left == Text({1}));
    CHECK_ERROR(site.Add({2}).Wait(), kCancelled, "closed");
  }
  SECTION("an adder that is waiting still finishes") {
    Pending<Tensors> added = site.Add({1, 2, 3});
    site.Do({.targets = {"close"}});
    CHECK(Text(site.Take(3)) == Text({1, 2, 3}));
    Must(std::move(added).Wait());
  }
  SECTION("unless adders are cancelled") {
    Pending<Tensors> first = site.Add({1, 2, 3});
    Pending<Tensors> second = site.Add({4});
    site.Do({.targets = {"abort"}});
    CHECK_ERROR(std::move(first).Wait(), kCancelled, "closed");
    CHECK_ERROR(std::move(second).Wait(), kCancelled, "closed");
    CHECK(Text(site.Take(5, {}, "take_up_to")) == Text({1, 2}));
  }
}

TEST_CASE("Coroutines are bounded, and one that ends makes room") {
  const auto scheduler = std::make_shared<Scheduler>(1);
  const auto start = [&](Promise<int>& promise) {
    return RunAsCoroutine(
        scheduler, [pending = promise.pending()]() mutable { return Await(std::move(pending)); });
  };
  std::vector<Promise<int>> promises(kMaxCoroutines + 1);
  std::vector<Pending<int>> results;
  results.reserve(promises.size());
  for (Promise<int>& promise : promises) results.push_back(start(promise));
  CHECK_ERROR(std::move(results.back()).Wait(), kResourceExhausted, "waiting at once");
  promises.clear();
  results.pop_back();
  for (Pending<int>& result : results) (void)std::move(result).Wait();
  Promise<int> promise;
  Pending<int> result = start(promise);
  promise.Set(7);
  const int answer = Must(std::move(result).Wait());
  CHECK(answer == 7);
}

}  // namespace
}  // namespace muster::internal
