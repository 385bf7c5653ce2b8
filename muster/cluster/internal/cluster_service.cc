// muster.v1.ClusterService.
#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "muster/cluster/internal/services.h"
#include "muster/proto/cluster_service.fields.h"
#include "muster/rpc/support/unary_method.h"

namespace muster::cluster::internal {
namespace {

using CallPtr = std::shared_ptr<ServerCall>;

// The tasks that this worker is in other masters' sessions. One worker can be several of a session.
class TaskTable : public std::enable_shared_from_this<TaskTable> {
 public:
  explicit TaskTable(std::shared_ptr<Host> host) : host_(std::move(host)) {}

  absl::StatusOr<Link::Handlers> Greet(Hello hello, std::shared_ptr<Link> link) {
    const int from = hello.from;
    MUSTER_ASSIGN_OR_RETURN(const std::shared_ptr<Task> task,
                            from == kMaster ? Add(std::move(hello)) : Find(hello));
    return task->mesh().Adopt(from, std::move(link));
  }

 private:
  using Key = std::pair<std::string, int>;

  absl::StatusOr<std::shared_ptr<Task>> Add(Hello hello) {
    const Key key(hello.session, hello.to);
    const std::lock_guard lock(mutex_);
    if (hello.to == kMaster || tasks_.contains(key)) {
      return InvalidArgument("the session has its member ", hello.to, " already");
    }
    // A driver that has closed one session may open the next before the old links have ended.
    const size_t most = host_->options().max_sessions;
    const auto running = [](const auto& entry) { return !entry.second->stopped(); };
    if (tasks_.size() >= most &&
        std::cmp_greater_equal(std::ranges::count_if(tasks_, running), most)) {
      return ResourceExhausted("it is a task in ", most, " sessions already");
    }
    MUSTER_ASSIGN_OR_RETURN(
        std::shared_ptr<Task> task,
        Task::Create(host_, std::move(hello),
                     {.on_closed = [self = shared_from_this(), key] { self->Remove(key); }}));
    return tasks_[key] = std::move(task);
  }

  absl::StatusOr<std::shared_ptr<Task>> Find(const Hello& hello) {
    const std::lock_guard lock(mutex_);
    const auto found = tasks_.find({hello.session, hello.to});
    if (found == tasks_.end()) return NotFound("it has restarted, or has left the session");
    return found->second;
  }

  void Remove(const Key& key) {
    std::unique_lock lock(mutex_);
    const auto removed = tasks_.extract(key);
    lock.unlock();
  }

  const std::shared_ptr<Host> host_;
  std::mutex mutex_;
  std::map<Key, std::shared_ptr<Task>> tasks_;
};

struct Handles {
  explicit Handles(Reader& in) {
    for (const int field : in.Fields()) {
      if (field == v1::ClusterHandle::kSessionFieldNumber) session = in.Text();
      if (field == v1::ClusterHandle::kPartialRunFieldNumber) partial_run = in.Text();
    }
  }

  std::string session;
  std::string partial_run;
};

absl::Status Hold(const std::shared_ptr<MasterTable>& masters, Reader& in, const CallPtr& call) {
  MUSTER_ASSIGN_OR_RETURN(const Handles handles, in.Finish(Handles(in)));
  MUSTER_ASSIGN_OR_RETURN(auto use, masters->Find(handles.session, call->peer()));
  // The callback on the call keeps both registered, until the call is over.
  struct Watch {
    std::shared_ptr<MasterTable::Use> use;
    CancelRegistration on_session_end;
    CancelRegistration on_call_end;
  };
  const auto watch = std::make_shared<Watch>();
  watch->use = std::move(use);
  watch->on_session_end = watch->use->ended().OnCancel([call] { call->Reply(Rope()); });
  watch->on_call_end = call->over().OnCancel([watch, masters, call, session = handles.session] {
    (void)masters->Close(session);
    call->End(absl::CancelledError("the driver has let go"));
  });
  return absl::OkStatus();
}

absl::Status Abandon(MasterTable& masters, Reader& in, const CallPtr& call) {
  MUSTER_ASSIGN_OR_RETURN(const Handles handles, in.Finish(Handles(in)));
  MUSTER_ASSIGN_OR_RETURN(const auto use, masters.Find(handles.session, call->peer()));
  use->master().AbandonPartialRun(handles.partial_run);
  call->Reply(Rope());
  return absl::OkStatus();
}

absl::Status ReportUsage(const Usage& usage, const CallPtr& call) {
  using P = v1::ClusterUsage;
  call->Reply(Encode([&](Writer& out) {
    out.Number(P::kSessionsFieldNumber, usage.sessions);
    out.Number(P::kTasksFieldNumber, usage.tasks);
    out.Number(P::kStepsFieldNumber, usage.steps);
    out.Number(P::kPartialRunsFieldNumber, usage.partial_runs);
    out.Number(P::kCallsFieldNumber, usage.calls);
  }));
  return absl::OkStatus();
}

}  // namespace

Service MakeClusterService(const std::shared_ptr<MasterTable>& masters) {
  const auto tasks = std::make_shared<TaskTable>(masters->host());
  const Link::Greeter greet = [tasks](Hello hello, std::shared_ptr<Link> link) {
    return tasks->Greet(std::move(hello), std::move(link));
  };
  return {"muster.v1.ClusterService",
          {{"Link", [greet](CallPtr call) { Link::Accept(std::move(call), greet); }},
           UnaryMethod("Hold", [masters](Reader& in,
                                         const CallPtr& call) { return Hold(masters, in, call); }),
           UnaryMethod(
               "AbandonPartialRun",
               [masters](Reader& in, const CallPtr& call) { return Abandon(*masters, in, call); }),
           UnaryMethod("GetUsage", [masters](Reader& /*in*/, const CallPtr& call) {
             return ReportUsage(masters->host()->usage(), call);
           })}};
}

}  // namespace muster::cluster::internal
