#include "muster/engine/support/engine.h"

#include <array>
#include <map>
#include <mutex>
#include <utility>

#include "muster/base/scheduler.h"
#include "muster/base/support/counters.h"
#include "muster/base/support/lru_cache.h"
#include "muster/base/support/system/memory_limit.h"
#include "muster/engine/internal/compiler.h"
#include "muster/engine/internal/leaf_plan.h"
#include "muster/engine/support/shared_state.h"
#include "muster/values/support/find_attr.h"

namespace muster::internal {
namespace {

// A Plan or a LeafPlan. Their keys are digests of different things, so one cache holds both.
struct Compiled {
  std::shared_ptr<const void> plan;
  size_t bytes = 0;
};

absl::StatusOr<GraphCut> FindArgsAndRetvals(const Graph& graph) {
  std::map<int64_t, std::string> feeds;
  std::map<int64_t, std::string> fetches;
  for (const Node& node : graph.nodes()) {
    if (node.op != "_Arg" && node.op != "_Retval") continue;
    const auto* const index = FindAttr<int64_t>(node, "index");
    const bool is_feed = node.op == "_Arg";
    if (index == nullptr || (!is_feed && node.inputs.empty()) ||
        !(is_feed ? feeds : fetches).emplace(*index, is_feed ? node.name : node.inputs[0]).second) {
      return InvalidArgument("the ", node.op, " node ", Quote(node.name), " is malformed");
    }
  }
  GraphCut cut;
  for (auto& [index, name] : feeds) cut.feeds.push_back(std::move(name));
  for (auto& [index, name] : fetches) cut.fetches.push_back(std::move(name));
  return cut;
}

absl::StatusOr<Compiled> CompileCut(Engine& engine, const Graph& graph, const GraphCut& cut) {
  Compiler compiler(engine, graph);
  MUSTER_ASSIGN_OR_RETURN(std::shared_ptr<const Plan> plan, compiler.CompileCut(cut));
  return Compiled{std::move(plan), graph.MemorySize() + compiler.plan_bytes()};
}

// Copies of the plans that a thread has used since the shared cache last changed. The work of a
// small client takes about five look-ups. If each took the shared cache's lock, or a shared plan's
// reference count, threads would spend their time passing those cache lines back and forth.
class alignas(64) ThreadPlans {
 public:
  std::shared_ptr<const void> Find(const Digest& key) {
    const std::lock_guard lock(mutex_);
    const auto found = plans_.find(key);
    return found != plans_.end() ? found->second : nullptr;
  }

  void Add(const Digest& key, std::shared_ptr<const void> plan) {
    constexpr size_t kMost = 256;
    const std::lock_guard lock(mutex_);
    if (plans_.size() < kMost) plans_.emplace(key, std::move(plan));
  }

  void Clear() {
    const std::lock_guard lock(mutex_);
    plans_.clear();
  }

 private:
  std::mutex mutex_;
  absl::flat_hash_map<Digest, std::shared_ptr<const void>> plans_;
};

std::shared_ptr<const LeafPlan> CopyForThread(const std::shared_ptr<const LeafPlan>& plan) {
  return plan->CopyForThread();
}

std::shared_ptr<const Plan> CopyForThread(const std::shared_ptr<const Plan>& plan) {
  return {std::make_shared<std::shared_ptr<const Plan>>(plan), plan.get()};
}

}  // namespace

struct Engine::Cache {
  template <typename T>
  absl::StatusOr<std::shared_ptr<const T>> FindOrCompile(
      const Digest& key, absl::FunctionRef<absl::StatusOr<Compiled>()> compile) try {
    ThreadPlans& own = by_thread[ThreadNumber() % by_thread.size()];
    if (std::shared_ptr<const void> plan = own.Find(key)) {
      counters.plans.Count(true);
      return std::static_pointer_cast<const T>(std::move(plan));
    }
    std::optional<std::shared_ptr<const void>> plan = plans.Find(key);
    counters.plans.Count(plan.has_value());
    if (!plan) {
      MUSTER_ASSIGN_OR_RETURN(Compiled compiled, UnderMemoryLimit(compile));
      plan = plans.Insert(key, std::move(compiled.plan), compiled.bytes);
      // The insertion may have evicted a plan, which the threads' copies would keep alive. Clearing
      // them also sends each next look-up to the shared cache, which so learns what is still in
      // use.
      for (ThreadPlans& each : by_thread) each.Clear();
    }
    std::shared_ptr<const T> copy = CopyForThread(std::static_pointer_cast<const T>(*plan));
    own.Add(key, copy);
    return copy;
  } catch (...) {
    return StatusFromCurrentException();
  }

  explicit Cache(size_t bytes) : plans(bytes) {}
  LruCache<Digest, std::shared_ptr<const void>> plans;
  std::array<ThreadPlans, 32> by_thread;
};

Engine::Engine(EngineOptions options)
    : options_(std::move(options)), cache_(std::make_unique<Cache>(options_.plan_cache_bytes)) {
  if (!options_.scheduler) options_.scheduler = Scheduler::Default();
}

Engine::~Engine() = default;

absl::StatusOr<std::shared_ptr<const Plan>> Engine::Compile(const Graph& graph,
                                                            const GraphCut& cut) {
  Digester key;
  key.AddDigest(graph.digest());
  for (const auto* names : {&cut.feeds, &cut.fetches, &cut.targets}) {
    key.AddNumber(names->size());
    for (const std::string& name : *names) key.AddText(name);
  }
  return cache_->FindOrCompile<Plan>(key.Finish(), [&] { return CompileCut(*this, graph, cut); });
}

absl::StatusOr<std::shared_ptr<const Plan>> Engine::Compile(const Graph& graph) {
  return cache_->FindOrCompile<Plan>(graph.digest(), [&]() -> absl::StatusOr<Compiled> {
    MUSTER_ASSIGN_OR_RETURN(const GraphCut cut, FindArgsAndRetvals(graph));
    return CompileCut(*this, graph, cut);
  });
}

absl::StatusOr<Value> Engine::Call(const Computation& leaf, std::optional<Value> argument,
                                   const RandomKey& key, const CancelToken& cancel,
                                   RunSite site) try {
  MUSTER_ASSIGN_OR_RETURN(
      const std::shared_ptr<const LeafPlan> plan,
      cache_->FindOrCompile<LeafPlan>(leaf.digest(), [&]() -> absl::StatusOr<Compiled> {
        MUSTER_ASSIGN_OR_RETURN(const auto compiled, LeafPlan::Compile(*this, leaf));
        return Compiled{compiled, compiled->MemorySize()};
      }));
  RunContext run(*this, cancel, key, site);
  return plan->Call(run, std::move(argument));
} catch (...) {
  return StatusFromCurrentException();
}

Resources& RunContext::resources() {
  return site.shared != nullptr ? site.shared->resources : own_resources;
}

void RunContext::ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> tile) const {
  engine.options().scheduler->ParallelFor(count, tile);
}

}  // namespace muster::internal
