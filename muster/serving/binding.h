// What a Server takes to bind a function.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "muster/base/cancellation.h"
#include "muster/builder/expr.h"
#include "muster/values/value.h"

namespace muster::serving {
namespace internal {
struct GraphBodyAccess;
}  // namespace internal

enum class Batching : uint8_t {
  // Batches a graph whose rows provably do not affect each other. A `batch_size` or a `max_wait`
  // also asks for batches of a callable, and of a graph that changes state or draws random numbers,
  // but whose results provably keep the rows apart.
  kAuto,
  // Batches any function, so one caller's row may reach another's result or error. Binding fails
  // unless all the arguments' tensors have one leading size, and the result's can have it too.
  kOn,
  kOff,
};

struct BindOptions {
  Batching batching = Batching::kAuto;

  // The batch size, for a signature that leaves its leading sizes unknown, as in "float32[?,4]".
  // A call of fewer rows fits such a signature as it is, so it waits for other calls only if that
  // wait has a limit: see `max_wait`.
  std::optional<int64_t> batch_size;

  // A batch that is not full runs this long after its first call. By default that is 2 ms for a
  // graph whose rows provably do not affect each other, and any other batch waits until it is full.
  // A callable, or a graph that changes shared state, is given a smaller leading size, and must
  // return that one. For any other graph the batch is padded.
  std::optional<absl::Duration> max_wait;

  // A call fails with RESOURCE_EXHAUSTED if, with it, the calls that are waiting or running would
  // pass either bound. There is always room for one whole batch.
  size_t max_pending_calls = 4096;
  size_t max_pending_bytes = size_t{1} << 30;

  // For a callable. One that may block runs on a pool of 64 threads. One that only computes, and
  // briefly, is spared the hand-over to that pool if this is false.
  bool may_block = true;

  // For a federated computation whose arguments do not say how many clients there are.
  std::optional<int64_t> num_clients;
};

// Takes a value for each parameter, already checked. Several threads may be in it at once. To
// return nothing it gives Value(), the empty tuple. An exception fails the call, as an error does.
// `cancel` is cancelled once no caller wants the result, or when the server shuts down.
using Callable =
    std::function<absl::StatusOr<Value>(std::vector<Value> arguments, const CancelToken& cancel)>;

// A builder's body, with an Expr for each parameter. If it returns void, so does the function.
class GraphBody {
 public:
  template <typename F>
    requires(!std::same_as<F, GraphBody>)
  GraphBody(F function) : listing_(Listing<F>{std::move(function)}) {}

 private:
  friend struct internal::GraphBodyAccess;

  // Gives a tuple of the body's results: one, or none.
  template <typename F>
  struct Listing {
    template <typename... Exprs>
      requires std::invocable<F&, const Exprs&...>
    Expr operator()(const Exprs&... arguments) {
      if constexpr (std::is_void_v<std::invoke_result_t<F&, const Exprs&...>>) {
        function(arguments...);
        return {};
      } else {
        return Tuple(std::vector<Field>(1, Expr(function(arguments...))));
      }
    }
    F function;
  };

  Body listing_;
};

}  // namespace muster::serving
