// What a call is for, as a layer below a federating executor sees it.
#pragma once

#include <cstdint>
#include <optional>

namespace muster {

enum class CallRole : uint8_t {
  // The server's work, an unplaced call, or a question that the executors ask among themselves.
  kOther,
  // A client's own function, from federated_map or federated_eval_at_clients.
  kClient,
  // Turning a client's references to data into values.
  kResolve,
  // The function of a federated_select. Its slice is shared by all the clients that have the key.
  kSelect,
  // An aggregate takes in one client's member. The argument is the tuple <state, member>.
  kAccumulate,
  // An aggregate joins two of its states.
  kMerge,
};

struct CallOrigin {
  CallRole role = CallRole::kOther;

  // The client's position in the whole cohort, from 0, whichever worker runs it. It is set for
  // kClient, kResolve and kAccumulate.
  std::optional<int64_t> client;

  friend bool operator==(const CallOrigin&, const CallOrigin&) = default;
};

// The origin of the call that this thread is making. Ask for it in Executor::CreateCall, in
// DirectCaller::Call or in DataResolver::Resolve. It follows a call through all of Muster's
// executors, also to another thread or process, except in TFF's protocol. Below a lambda executor,
// each part of a function has the origin of the whole.
CallOrigin CurrentCallOrigin();

// Sets this thread's origin until the end of its scope. A layer needs one only if it passes a call
// on from another thread than the one that brought it.
class ScopedCallOrigin {
 public:
  explicit ScopedCallOrigin(const CallOrigin& origin);
  ScopedCallOrigin(const ScopedCallOrigin&) = delete;
  ScopedCallOrigin& operator=(const ScopedCallOrigin&) = delete;
  ~ScopedCallOrigin();

 private:
  CallOrigin outer_;
};

}  // namespace muster
