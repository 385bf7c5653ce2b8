// Python's global lock and Muster's threads: letting go of the GIL, taking it, and waiting.
//
// Muster's threads may need the GIL to run a Python function. So whatever might wait for them, or
// for a lock that they take, is called without it.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/functional/function_ref.h"
#include "errors.h"
#include "muster/base/cancellation.h"
#include "muster/base/pending.h"

namespace muster::python {

// Releases the GIL while it lives. Unlike nanobind's own, it is safe on a daemon thread while
// Python exits: the thread then sleeps for good. It also serves as an nb::call_guard.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

// Runs `work` with the GIL, on any thread, and with the processor's default floating-point mode. It
// blocks, so it is not for a network thread. Never throws: a Python exception becomes
// StatusFromPython. Once Python is exiting, it fails with CANCELLED and runs nothing.
absl::Status WithGil(absl::FunctionRef<absl::Status()> work);

// function(*arguments), for users' code inside WithGil. If Python exits before the function has
// returned, the thread sleeps for good, and does not unwind through frames that need the GIL.
nb::object CallPython(nb::handle function, const nb::tuple& arguments);

// A reference that any thread may copy and drop, with or without the GIL. Dropping it never waits:
// without the GIL, the object is released later, on a thread that has it.
using SharedObject = std::shared_ptr<PyObject>;
SharedObject Share(nb::handle object);

// For an object whose destructor waits for Muster's threads, such as a scheduler or a server. If
// the last copy of the result goes on a thread that holds the GIL, that is released meanwhile. In a
// forked process, which lacks those threads, and once Python is exiting, it is never destroyed.
std::shared_ptr<void> DestroyedWithoutGil(std::shared_ptr<void> object);
template <typename T>
std::shared_ptr<T> DestroyedWithoutGil(std::shared_ptr<T> object) {
  T* const pointer = object.get();
  return {DestroyedWithoutGil(std::shared_ptr<void>(std::move(object))), pointer};
}

// What Await and RunInterruptibly are made of. They give the work's status.
absl::Status AwaitStatus(absl::FunctionRef<Pending<bool>(const CancelToken&)> start,
                         const CancelToken& cancel);
absl::Status RunOnThread(absl::FunctionRef<absl::Status(const CancelToken&)> work,
                         const CancelToken& cancel);

// Calls `start` without the GIL, and waits for its result. Raises the work's error. On Ctrl-C it
// cancels the token and raises KeyboardInterrupt, at once, so the work must own all that it uses.
// The token also follows `cancel`, and is cancelled when Python exits.
template <typename T>
T Await(absl::FunctionRef<Pending<T>(const CancelToken&)> start, const CancelToken& cancel = {}) {
  const auto result = std::make_shared<std::optional<T>>();
  const auto keep = [result](T value) -> absl::StatusOr<bool> {
    result->emplace(std::move(value));
    return true;
  };
  Check(AwaitStatus([&](const CancelToken& token) { return start(token).Then(keep); }, cancel));
  return std::move(**result);
}

// The same for a function that blocks, and gives an absl::Status or an absl::StatusOr. It runs on a
// thread of its own. This returns only when the function has, on Ctrl-C too, so the function may
// borrow from the caller's stack.
template <typename Work>
auto RunInterruptibly(const Work& work, const CancelToken& cancel = {}) {
  using Result = decltype(work(cancel));
  if constexpr (std::is_same_v<Result, absl::Status>) {
    Check(RunOnThread(work, cancel));
  } else {
    Result result;
    Check(RunOnThread([&](const CancelToken& token) { return (result = work(token)).status(); },
                      cancel));
    return *std::move(result);
  }
}

}  // namespace muster::python
