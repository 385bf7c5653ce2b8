#include "muster/executors/internal/composing_runner.h"

#include <algorithm>
#include <map>
#include <utility>

#include "muster/base/status.h"
#include "muster/executors/internal/client_groups.h"
#include "muster/executors/internal/composed_pass.h"
#include "muster/executors/internal/executor_runner.h"

namespace muster::internal {
namespace {

class ComposingRunner final : public PassRunner {
 public:
  explicit ComposingRunner(std::shared_ptr<Roster> roster) : roster_(std::move(roster)) {}

  Pending<PassResult> Run(Pass pass, const CancelToken& cancel) override {
    return RunComposedPass(roster_, std::move(pass), cancel);
  }

  Pending<Value> Locate(Value members, const CancelToken& cancel) override {
    if (!members.is_tuple()) return InvalidArgument("expected a tuple of members to locate");
    Children children = roster_->Refresh();
    std::erase_if(children, [](const std::shared_ptr<Child>& child) {
      child->ProbeIfDue([] {});
      return !child->failure().ok();
    });
    return AskForHoldings(children, members, cancel)
        .Then([count = std::ssize(members.elements())](
                  const std::vector<Holdings>& holdings) -> absl::StatusOr<Value> {
          MUSTER_ASSIGN_OR_RETURN(Tensor any, Tensor::Zeros(DType::kBool, {count}));
          for (const Holdings& answer : holdings) {
            std::ranges::transform(any.values<bool>(), answer.held.values<bool>(),
                                   any.mutable_data<bool>(), std::logical_or());
          }
          return any;
        });
  }

  void Close() override {
    Children children = roster_->Refresh();
    children.erase(std::unique(children.begin(), children.end()), children.end());
    for (const auto& child : children) child->runner().Close();
  }

 private:
  const std::shared_ptr<Roster> roster_;
};

}  // namespace

Children Roster::Refresh() {
  if (!composition_.refresh) return children_;
  const std::vector<Worker> workers = composition_.refresh();
  std::map<std::string_view, std::shared_ptr<Child>> known;
  const std::lock_guard lock(mutex_);
  for (const auto& child : children_) known.emplace(child->name(), child);
  children_.clear();
  for (const Worker& worker : workers) {
    if (!worker.executor) continue;
    const auto found = known.find(worker.name);
    children_.push_back(
        found != known.end()
            ? found->second
            : std::make_shared<Child>(worker.name, MakeExecutorRunner(worker.executor)));
  }
  return children_;
}

std::shared_ptr<PassRunner> MakeComposingRunner(Children children, Composition composition) {
  return std::make_shared<ComposingRunner>(
      std::make_shared<Roster>(std::move(children), std::move(composition)));
}

}  // namespace muster::internal
