#include "gil.h"

#include <cxxabi.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "log.h"
#include "muster/base/status.h"
#include "muster/base/support/counters.h"
#include "muster/base/support/system/after_fork.h"
#include "muster/base/support/system/process_limits.h"

namespace muster::python {
namespace {

// How soon a wait notices Ctrl-C, and how long an exit and a fork wait for work to end.
constexpr std::chrono::milliseconds kSignalInterval(20);
constexpr std::chrono::seconds kExitPatience(5);
constexpr std::chrono::milliseconds kForkPatience(500);

struct ProcessState {
  // Cancelled when Python starts to exit, by `exiting_thread`.
  CancelSource exit;
  std::atomic<std::thread::id> exiting_thread;
  // Threads that wait for Muster, or do its work outside its pools.
  std::atomic<int> working = 0;
  // Tasks that the parent process had at the fork, which never finish here.
  int64_t inherited_tasks = 0;
  bool forked_while_busy = false;

  std::mutex mutex;
  std::vector<PyObject*> dropped;
};

// A forked process gets a new one, since the old one's locks may be held by threads that it lacks.
ProcessState* process = new ProcessState;

bool IsExiting() { return process->exit.token().cancelled(); }

class Working {
 public:
  Working() { ++state_->working; }
  Working(const Working&) = delete;
  Working& operator=(const Working&) = delete;
  ~Working() { --state_->working; }

 private:
  ProcessState* state_ = process;
};

// Before 3.14, Python ends a thread that asks for the GIL after the exit by unwinding its stack.
// That would run destructors without the GIL, and abort at the first function that cannot throw.
template <typename Function>
auto SleepIfPythonEndsThread(const Function& function) {
  try {
    return function();
  } catch (abi::__forced_unwind&) {
    while (true) pause();
  }
}

int ReleaseDropped(void* /*unused*/ = nullptr) {
  std::unique_lock lock(process->mutex);
  const std::vector<PyObject*> dropped = std::exchange(process->dropped, {});
  lock.unlock();
  for (PyObject* const object : dropped) Py_DECREF(object);
  return 0;
}

void Drop(PyObject* object) {
  const Working working;
  if (IsExiting()) return;
  if (PyGILState_Check() != 0) return Py_DecRef(object);
  const std::lock_guard lock(process->mutex);
  process->dropped.push_back(object);
  // If Python's queue is full, the next wait releases them.
  if (process->dropped.size() == 1) Py_AddPendingCall(&ReleaseDropped, nullptr);
}

// The end of one piece of work, and the token that stops it.
class Completion {
 public:
  explicit Completion(const CancelToken& cancel) : source_(cancel) {
    // Functions that were registered with `atexit` before ours run after it, and may still compute.
    if (process->exiting_thread == std::this_thread::get_id()) return;
    on_exit_ = process->exit.token().OnCancel([source = source_] { source.Cancel(); });
  }

  const CancelToken& token() const { return source_.token(); }

  void Finish(absl::Status status) {
    const std::lock_guard lock(mutex_);
    status_ = std::move(status);
    finished_.notify_one();
  }

  // Needs the GIL, and releases it. If a signal's handler raises, this cancels the work and throws.
  absl::Status Wait() {
    while (!WaitBriefly()) {
      ReleaseDropped();
      if (PyErr_CheckSignals() == 0) continue;
      nb::python_error interrupt;
      const WithoutGil unlocked;
      source_.Cancel();
      throw interrupt;
    }
    ReleaseDropped();
    FlushLog();
    if (!status_->ok() && IsExiting() && process->exiting_thread != std::this_thread::get_id()) {
      PyErr_SetNone(PyExc_SystemExit);  // It ends a daemon thread without a traceback.
      nb::raise_python_error();
    }
    return *std::move(status_);
  }

 private:
  bool WaitBriefly() {
    const WithoutGil unlocked;
    std::unique_lock lock(mutex_);
    return finished_.wait_for(lock, kSignalInterval, [this] { return status_.has_value(); });
  }

  CancelSource source_;
  CancelRegistration on_exit_;
  std::mutex mutex_;
  std::condition_variable finished_;
  std::optional<absl::Status> status_;
};

int64_t CountTasks() {
  return internal::counters.queued_tasks.Read() + internal::counters.busy_threads.Read();
}

bool IsIdle() { return process->working == 0 && CountTasks() <= process->inherited_tasks; }

void WaitUntilIdle(std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!IsIdle() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

// Kernels that were still running as the process exits could use libraries that have been torn
// down, and a Python function could use an interpreter that has.
void StopWorkAtExit() {
  const WithoutGil unlocked;
  process->exiting_thread = std::this_thread::get_id();
  process->exit.Cancel();
  WaitUntilIdle(kExitPatience);
}

// The tasks of a call go on tidying for a moment after it has returned.
void LetTasksEndBeforeFork() {
  if (process->working == 0) WaitUntilIdle(kForkPatience);
}

// A thread that was at work may have held one of Muster's locks. Then the child cannot compute, and
// CheckMayWait says so.
void ForgetParentProcess() {
  const bool was_busy = process->forked_while_busy || !IsIdle();
  if (!was_busy) internal::ForgetParentThreads();
  process = new ProcessState;
  process->forked_while_busy = was_busy;
  process->inherited_tasks = CountTasks();
}

}  // namespace

WithoutGil::~WithoutGil() {
  SleepIfPythonEndsThread([this] { PyEval_RestoreThread(state_); });
}

absl::Status WithGil(absl::FunctionRef<absl::Status()> work) {
  const Working working;
  if (IsExiting()) return absl::CancelledError("Python is exiting");
  // Kernels run with subnormal numbers flushed to zero, which would change Python's arithmetic.
  std::fenv_t mode;
  std::fegetenv(&mode);
  std::fesetenv(FE_DFL_ENV);
  absl::Status status = SleepIfPythonEndsThread([&] {
    const PyGILState_STATE state = PyGILState_Ensure();
    absl::Status outcome;
    try {
      outcome = SleepIfPythonEndsThread(work);
    } catch (const nb::python_error& error) {
      outcome = StatusFromPython(error);
    } catch (...) {
      outcome = StatusFromCurrentException();
    }
    ReleaseDropped();
    PyGILState_Release(state);
    return outcome;
  });
  std::fesetenv(&mode);
  return status;
}

nb::object CallPython(nb::handle function, const nb::tuple& arguments) {
  PyObject* const result = SleepIfPythonEndsThread(
      [&] { return PyObject_Call(function.ptr(), arguments.ptr(), nullptr); });
  if (result == nullptr) nb::raise_python_error();
  return nb::steal(result);
}

SharedObject Share(nb::handle object) { return {object.inc_ref().ptr(), &Drop}; }

std::shared_ptr<void> DestroyedWithoutGil(std::shared_ptr<void> object) {
  return {new std::shared_ptr<void>(std::move(object)),
          [owner = process](const std::shared_ptr<void>* kept) {
            if (owner != process || IsExiting()) return;
            std::optional<WithoutGil> unlocked;
            if (PyGILState_Check() != 0) unlocked.emplace();
            delete kept;
          }};
}

absl::Status AwaitStatus(absl::FunctionRef<Pending<bool>(const CancelToken&)> start,
                         const CancelToken& cancel) {
  MUSTER_RETURN_IF_ERROR(CheckMayWait());
  const Working working;
  const auto completion = std::make_shared<Completion>(cancel);
  {
    const WithoutGil unlocked;
    start(completion->token()).OnReady([completion](const absl::StatusOr<bool>& result) {
      completion->Finish(result.status());
    });
  }
  return completion->Wait();
}

absl::Status RunOnThread(absl::FunctionRef<absl::Status(const CancelToken&)> work,
                         const CancelToken& cancel) {
  MUSTER_RETURN_IF_ERROR(CheckMayWait());
  Completion completion(cancel);
  std::thread thread = internal::StartThread([&] {
    const Working working;
    try {
      completion.Finish(work(completion.token()));
    } catch (...) {
      completion.Finish(StatusFromCurrentException());
    }
  });
  const auto join = [](std::thread* running) {
    const WithoutGil unlocked;
    running->join();
  };
  const std::unique_ptr<std::thread, decltype(join)> joined_on_return(&thread);
  return completion.Wait();
}

void BindProcess(nb::module_& /*module*/) {
  pthread_atfork(&LetTasksEndBeforeFork, nullptr, &ForgetParentProcess);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(&StopWorkAtExit));
}

}  // namespace muster::python
