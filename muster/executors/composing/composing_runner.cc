#include "muster/executors/composing/composing_runner.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/timer.h"
#include "muster/executors/composing/composed_pass.h"
#include "muster/executors/composing/pool_view.h"
#include "muster/executors/support/pool_errors.h"

namespace muster::internal {
namespace {

// A cycle is found by the ids on a route. This ends one whose pools are made anew for each request.
constexpr int64_t kDeepestPool = 64;

// How long an inquiry waits for the children's first answers, unless it is about data. One address
// that never answers must not keep a coordinator's other workers idle.
constexpr absl::Duration kShortWait = absl::Seconds(1);

// A parent's inquiry, which goes on to the children once the new ones have been probed.
class ForwardedInquiry : public std::enable_shared_from_this<ForwardedInquiry> {
 public:
  ForwardedInquiry(std::shared_ptr<Roster> roster, Inquiry inquiry, CancelToken cancel)
      : view_(std::move(roster), inquiry.route),
        inquiry_(std::move(inquiry)),
        cancel_(std::move(cancel)) {}

  Pending<Survey> Start() {
    Pending<Survey> pending = promise_.pending();
    view_.Refresh();
    if (!inquiry_.asks_about_data()) {
      timer_ = Timer(kShortWait, [weak = weak_from_this()] {
        if (const auto self = weak.lock()) self->Forward();
      });
    }
    unprobed_ = view_.children().size() + 1;
    const auto count_down = [self = shared_from_this()] {
      if (--self->unprobed_ == 0) self->Forward();
    };
    for (const auto& child : view_.children()) {
      child->WhenProbed(count_down);
      child->ProbeIfDue([] {});
    }
    count_down();
    return pending;
  }

 private:
  void Forward() {
    if (forwarded_.exchange(true)) return;
    view_.LogUnused();
    view_.Ask(view_.Reachable(), inquiry_, cancel_)
        .OnReady([self = shared_from_this()](const absl::StatusOr<Answers>& answers) {
          self->promise_.Set(self->cancel_.cancelled() ? self->cancel_.status()
                                                       : self->Summarize(*answers));
        });
  }

  absl::StatusOr<Survey> Summarize(const Answers& answers) {
    Survey survey = MergeAnswers(answers);
    for (const Answer& answer : answers) view_.Record(answer);
    survey.absent = view_.DescribeAbsent();
    survey.awaits_answer = view_.AwaitsAnswers() || view_.HasReturned(answers);
    return survey;
  }

  PoolView view_;
  const Inquiry inquiry_;
  const CancelToken cancel_;
  Promise<Survey> promise_;
  Timer timer_;
  std::atomic<size_t> unprobed_ = 0;
  std::atomic<bool> forwarded_ = false;
};

class ComposingRunner final : public PassRunner {
 public:
  explicit ComposingRunner(std::shared_ptr<Roster> roster) : roster_(std::move(roster)) {}

  Pending<PassResult> Run(Pass pass, const CancelToken& cancel) override {
    // A probe goes no further, so it is answered even in a cycle of coordinators.
    if (pass.sinks.empty() && !roster_->composition().in_process) {
      return PassResult{.report = {.coordinator = roster_->id()}};
    }
    MUSTER_RETURN_IF_ERROR(CheckRoute(pass.delegation.route));
    return RunComposedPass(roster_, std::move(pass), cancel);
  }

  Pending<Survey> Ask(Inquiry inquiry, const CancelToken& cancel) override try {
    if (roster_->composition().in_process) {
      return roster_->Refresh().front()->runner().Ask(std::move(inquiry), cancel);
    }
    MUSTER_RETURN_IF_ERROR(CheckRoute(inquiry.route));
    return std::make_shared<ForwardedInquiry>(roster_, std::move(inquiry), cancel)->Start();
  } catch (...) {
    return StatusFromCurrentException();
  }

  void Close() override {
    roster_->ForgetNumerics();
    Children children = roster_->Refresh();
    children.erase(std::unique(children.begin(), children.end()), children.end());
    for (const auto& child : children) child->runner().Close();
  }

 private:
  // A parent leaves out the coordinators that it knows to be on the route, but an address may have
  // come to stand for another since the last probe.
  absl::Status CheckRoute(const Route& route) const {
    if (std::ranges::count(route.excluded, roster_->id()) > 0) {
      return Refusal("the request has come back to a coordinator that it had passed");
    }
    if (route.depth < kDeepestPool) return absl::OkStatus();
    return Refusal(Concat("the request has passed ", kDeepestPool, " coordinators"));
  }

  const std::shared_ptr<Roster> roster_;
};

}  // namespace

std::shared_ptr<PassRunner> MakeComposingRunner(Children children, Composition composition) {
  return std::make_shared<ComposingRunner>(
      std::make_shared<Roster>(std::move(children), std::move(composition)));
}

}  // namespace muster::internal
