#include "muster/cluster/master/master.h"

#include <numeric>
#include <utility>

#include "absl/time/clock.h"
#include "muster/cluster/internal/membership.h"

namespace muster::cluster::internal {
namespace {

constexpr size_t kMostSteps = 1 << 14;
constexpr size_t kMostCallables = 1 << 16;

// For a task to confirm that it has stopped. One that does not stops when its link ends.
constexpr absl::Duration kPatienceAtClose = absl::Seconds(2);

Digest KeyOf(const GraphCut& cut, StepKind kind) {
  Digester key;
  key.AddNumber((kind.partial ? 1 : 0) + (kind.traced ? 2 : 0));
  for (const auto* names : {&cut.feeds, &cut.fetches, &cut.targets}) {
    key.AddNumber(names->size());
    for (const std::string& name : *names) key.AddText(name);
  }
  return key.Finish();
}

}  // namespace

Pending<std::shared_ptr<Master>> Master::Open(std::shared_ptr<Host> host, Graph graph,
                                              SessionOptions options, std::string target,
                                              bool for_another_user) {
  return host->Spawn([host, graph = std::move(graph), options = std::move(options),
                      target = std::move(target),
                      for_another_user]() -> absl::StatusOr<std::shared_ptr<Master>> {
    const auto master = std::make_shared<Master>(host, options);
    MUSTER_RETURN_IF_ERROR(master->Gather(target, for_another_user));
    MUSTER_RETURN_IF_ERROR(master->ExtendNow(graph, std::nullopt).status());
    return master;
  });
}

Master::Master(std::shared_ptr<Host> host, SessionOptions options)
    : host_(std::move(host)),
      tally_(host_->counts().sessions),
      options_(std::move(options)),
      key_(host_->NextSessionKey()),
      partial_runs_(std::make_shared<PartialRuns>(host_)) {}

Master::~Master() {
  if (task_) task_->Close(SessionClosed());
}

absl::Status Master::Gather(const std::string& target, bool for_another_user) {
  MUSTER_ASSIGN_OR_RETURN(Hello place, ChooseMembers(host_->options(), options_, target));
  place.for_another_user = for_another_user;
  for (size_t member = 1; member < place.members.size(); ++member) {
    MUSTER_RETURN_IF_ERROR(Annotate(host_->peers().Check(place.members[member].address), "task ",
                                    place.members[member].Name()));
  }
  Task::Observer observer{
      .on_data =
          [weak = weak_from_this()](int from, const Data& data) {
            if (const auto master = weak.lock()) master->Take(from, data);
          },
      .on_lost =
          [weak = weak_from_this()](int a, int b, const absl::Status& failure) {
            const auto master = weak.lock();
            if (!master) return;
            master->FailSteps([&](const Program& p) { return p.Involves(a) && p.Involves(b); },
                              failure);
          }};
  MUSTER_ASSIGN_OR_RETURN(task_, Task::Create(host_, std::move(place), std::move(observer)));
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Answer> counts, AskAll(Census()));
  Census census;
  for (const Answer& count : counts) {
    if (count.has_gpu) census.members_with_gpu.push_back(std::ssize(census.cpus));
    census.cpus.push_back(count.cpus);
  }
  MUSTER_RETURN_IF_ERROR(AskAll(census).status());
  MUSTER_ASSIGN_OR_RETURN(roster_, task_->roster());
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Answer>> Master::AskAll(const Frame::Body& question,
                                                   const CancelToken& cancel) {
  std::vector<Pending<Answer>> pending;
  for (int member = 0; member < std::ssize(task_->mesh().members()); ++member) {
    pending.push_back(task_->mesh().Ask(member, question));
  }
  absl::Status status;
  std::vector<Answer> answers;
  for (Pending<Answer>& next : pending) {
    absl::StatusOr<Answer> answer = Await(std::move(next), cancel);
    status.Update(answer.status());
    if (answer.ok()) answers.push_back(*std::move(answer));
  }
  MUSTER_RETURN_IF_ERROR(status);
  return answers;
}

PlacementRules Master::rules() const {
  return {*roster_, host_->ops(), options_.allow_soft_placement};
}

absl::StatusOr<std::shared_ptr<const PlacedGraph>> Master::graph() {
  const std::lock_guard lock(mutex_);
  if (closed_) return SessionClosed();
  return graph_;
}

absl::StatusOr<int64_t> Master::ExtendNow(const Graph& addition, std::optional<int64_t> version) {
  while (true) {
    MUSTER_ASSIGN_OR_RETURN(const std::shared_ptr<const PlacedGraph> current, graph());
    if (version && *version != current->version) {
      return FailedPrecondition("the graph is at version ", current->version, ", not ", *version);
    }
    MUSTER_ASSIGN_OR_RETURN(PlacedGraph next, current->Extended(addition, rules()));
    const std::lock_guard lock(mutex_);
    if (graph_ != current) continue;
    graph_ = std::make_shared<const PlacedGraph>(std::move(next));
    return graph_->version;
  }
}

Pending<int64_t> Master::Extend(Graph addition, std::optional<int64_t> version) {
  return host_->Spawn([self = shared_from_this(), addition = std::move(addition), version] {
    return self->ExtendNow(addition, version);
  });
}

absl::StatusOr<Master::ProgramPtr> Master::FindOrRegister(GraphCut cut, StepKind kind) {
  const Digest key = KeyOf(cut, kind);
  if (std::optional<ProgramPtr> known = programs_.Find(key)) return *std::move(known);
  MUSTER_ASSIGN_OR_RETURN(const std::shared_ptr<const PlacedGraph> placed, graph());
  MUSTER_ASSIGN_OR_RETURN(ProgramPtr program,
                          Program::Register(task_->mesh().shared_from_this(), ++last_program_,
                                            placed->graph, std::move(cut), kind, rules()));
  return programs_.Insert(key, std::move(program));
}

CancelToken Master::WithTimeout(const CancelToken& cancel, absl::Duration timeout) const {
  if (timeout == absl::InfiniteDuration()) timeout = options_.operation_timeout;
  if (timeout == absl::InfiniteDuration()) return cancel;
  return CancelSource(cancel, absl::Now() + timeout).token();
}

absl::StatusOr<std::shared_ptr<MasterStep>> Master::AddStep(ProgramPtr program,
                                                            const Digest& feeds) {
  const std::lock_guard lock(mutex_);
  if (closed_) return SessionClosed();
  if (steps_.size() >= kMostSteps) {
    return ResourceExhausted("a session may run at most ", kMostSteps, " steps at once");
  }
  // Under the lock, so that a task which is lost after this finds the step here to fail.
  for (const int member : program->layout().members) {
    MUSTER_RETURN_IF_ERROR(task_->mesh().CheckReachable(member));
  }
  const uint64_t number = ++last_step_;
  const StepId id{number, program->id(),
                  key_.has_simulated_clock()
                      ? RandomKey::FromSeed(key_.low, number).WithArguments(feeds)
                      : key_.Derive(number)};
  return steps_[id.step] = std::make_shared<MasterStep>(
             task_, std::move(program), id, [weak = weak_from_this(), step = id.step] {
               const auto master = weak.lock();
               if (!master) return;
               std::unique_lock held(master->mutex_);
               const auto over = master->steps_.extract(step);
               held.unlock();
             });
}

Pending<StepResult> Master::RunProgram(ProgramPtr program, std::vector<Tensor> feeds,
                                       const CancelToken& cancel) {
  const GraphCut& cut = program->cut();
  if (feeds.size() != cut.feeds.size()) {
    return InvalidArgument("expected ", cut.feeds.size(), " feeds, but got ", feeds.size());
  }
  Digester digester(HashFunction::kXxh3);
  std::vector<std::pair<int, Tensor>> numbered;
  for (int feed = 0; feed < std::ssize(feeds); ++feed) {
    MUSTER_RETURN_IF_ERROR(program->CheckFeed(feed, feeds[feed]));
    if (key_.has_simulated_clock()) digester.AddDigest(feeds[feed].ComputeDigest());
    numbered.emplace_back(feed, std::move(feeds[feed]));
  }
  std::vector<int> fetches(cut.fetches.size());
  std::iota(fetches.begin(), fetches.end(), 0);
  MUSTER_ASSIGN_OR_RETURN(const std::shared_ptr<MasterStep> step,
                          AddStep(program, digester.Finish()));
  Pending<StepResult> result = step->Fetch(std::move(fetches), true, cancel);
  step->Feed(std::move(numbered));
  return result;
}

Pending<StepResult> Master::Run(StepRequest request, const CancelToken& cancel) {
  const CancelToken stop = WithTimeout(cancel, request.settings.timeout);
  if (!request.partial_run.empty()) {
    MUSTER_RETURN_IF_ERROR(graph().status());
    return partial_runs_->Continue(std::move(request), stop);
  }
  GraphCut cut{.fetches = std::move(request.fetches), .targets = std::move(request.targets)};
  std::vector<Tensor> feeds;
  for (auto& [name, tensor] : request.feeds) {
    cut.feeds.push_back(std::move(name));
    feeds.push_back(std::move(tensor));
  }
  const StepKind kind{.traced = request.settings.traced};
  if (std::optional<ProgramPtr> known = programs_.Find(KeyOf(cut, kind))) {
    return RunProgram(*std::move(known), std::move(feeds), stop);
  }
  return host_->Spawn([self = shared_from_this(), cut = std::move(cut), kind,
                       feeds = std::move(feeds), stop]() mutable -> absl::StatusOr<StepResult> {
    // Apart, so that the deadline holds while it is under way.
    Pending<ProgramPtr> registered = self->host_->Spawn(
        [self, cut = std::move(cut), kind] { return self->FindOrRegister(cut, kind); });
    MUSTER_ASSIGN_OR_RETURN(ProgramPtr program, Await(std::move(registered), stop));
    return Await(self->RunProgram(std::move(program), std::move(feeds), stop));
  });
}

Pending<uint64_t> Master::MakeCallable(CallableSpec spec) {
  return host_->Spawn([self = shared_from_this(),
                       spec = std::move(spec)]() mutable -> absl::StatusOr<uint64_t> {
    MUSTER_ASSIGN_OR_RETURN(const std::shared_ptr<const PlacedGraph> placed, self->graph());
    MUSTER_ASSIGN_OR_RETURN(const Graph graph,
                            Reconnect(placed->graph, spec.connections, spec.cut.fetches));
    const uint64_t id = ++self->last_program_;
    MUSTER_ASSIGN_OR_RETURN(
        const ProgramPtr program,
        Program::Register(self->task_->mesh().shared_from_this(), id, graph, std::move(spec.cut),
                          {.traced = spec.settings.traced}, self->rules()));
    const std::lock_guard lock(self->mutex_);
    if (self->callables_.size() >= kMostCallables) {
      return ResourceExhausted("a session may have at most ", kMostCallables, " callables");
    }
    self->callables_[id] = {program, spec.settings.timeout};
    return id;
  });
}

Pending<StepResult> Master::RunCallable(uint64_t callable, std::vector<Tensor> feeds,
                                        const CancelToken& cancel) {
  std::unique_lock lock(mutex_);
  if (closed_) return SessionClosed();
  const auto found = callables_.find(callable);
  if (found == callables_.end()) return InvalidArgument("the session has no callable ", callable);
  Callable chosen = found->second;
  lock.unlock();
  return RunProgram(std::move(chosen.program), std::move(feeds),
                    WithTimeout(cancel, chosen.timeout));
}

void Master::ReleaseCallable(uint64_t callable) {
  std::unique_lock lock(mutex_);
  const auto released = callables_.extract(callable);
  lock.unlock();
}

Pending<std::string> Master::SetUpPartialRun(GraphCut cut) {
  return host_->Spawn([self = shared_from_this(),
                       cut = std::move(cut)]() -> absl::StatusOr<std::string> {
    MUSTER_ASSIGN_OR_RETURN(const ProgramPtr program,
                            self->FindOrRegister(PartialRuns::Normalize(cut), {.partial = true}));
    MUSTER_ASSIGN_OR_RETURN(std::shared_ptr<MasterStep> step, self->AddStep(program));
    return self->partial_runs_->Add(std::move(step));
  });
}

void Master::AbandonPartialRun(const std::string& partial_run) {
  partial_runs_->Abandon(partial_run);
}

Pending<DeviceList> Master::ListDevices() {
  MUSTER_RETURN_IF_ERROR(graph().status());
  DeviceList list;
  for (const Roster::Entry& device : roster_->devices()) {
    (device.member == kMaster ? list.local : list.remote).push_back(device.full_name);
  }
  return list;
}

Pending<Nothing> Master::ResetContainers(std::vector<std::string> containers) {
  return host_->Spawn([self = shared_from_this(),
                       reset = ResetState{std::move(containers)}]() -> absl::StatusOr<Nothing> {
    MUSTER_RETURN_IF_ERROR(self->AskAll(reset).status());
    return Nothing();
  });
}

void Master::Take(int from, const Data& data) {
  std::unique_lock lock(mutex_);
  const auto found = steps_.find(data.id.step);
  if (found == steps_.end()) return;
  const std::shared_ptr<MasterStep> step = found->second;
  lock.unlock();
  step->Take(from, data);
}

void Master::FailSteps(const std::function<bool(const Program&)>& chosen,
                       const absl::Status& failure) {
  std::vector<std::shared_ptr<MasterStep>> steps;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [id, step] : steps_) {
      if (chosen(step->program())) steps.push_back(step);
    }
  }
  for (const std::shared_ptr<MasterStep>& step : steps) step->Fail(failure);
}

Pending<Nothing> Master::Close() {
  std::unique_lock lock(mutex_);
  if (std::exchange(closed_, true)) return Nothing();
  const auto graph = std::exchange(graph_, nullptr);
  const auto callables = std::exchange(callables_, {});
  lock.unlock();
  FailSteps([](const Program& /*program*/) { return true; }, SessionClosed());
  partial_runs_->Clear();
  programs_.Clear();
  return RunAsCoroutine(host_->scheduler(), [self = shared_from_this()] {
    self->AskAll(Goodbye(), CancelToken::After(kPatienceAtClose)).IgnoreError();
    self->task_->Close(SessionClosed());
    return absl::StatusOr<Nothing>(Nothing());
  });
}

}  // namespace muster::cluster::internal
