// `_core.Server`, which `muster.Server` wraps: a function server whose callables are Python's.

#include "muster/serving/server.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gil.h"
#include "muster/base/status.h"
#include "muster/base/support/system/process_limits.h"
#include "python_function.h"
#include "runtime.h"
#include "values.h"

namespace muster::python {
namespace {

using namespace nb::literals;

// A muster.Error keeps its code, so that a function can refuse an argument as the server does.
absl::Status ToStatus(const nb::python_error& error) {
  if (error.matches(nb::module_::import_("muster._errors").attr("Error"))) {
    const nb::handle raised = error.value();
    const auto code = nb::cast<int>(raised.attr("code")().attr("value")[0]);
    if (code != 0) {
      return {static_cast<absl::StatusCode>(code), nb::str(raised.attr("details")()).c_str()};
    }
  }
  // Only the text is kept, so a caller in this process gets the error that any other would.
  return absl::UnknownError(StatusFromPython(error).message());
}

// A serving::Callable that takes the GIL once for a whole batch.
struct PythonCallable {
  absl::StatusOr<Value> operator()(std::vector<Value> arguments, const CancelToken& cancel) const {
    absl::StatusOr<Value> result;
    MUSTER_RETURN_IF_ERROR(WithGil([&] {
      try {
        // Its callers may have left while this thread waited for the GIL.
        result = cancel.cancelled() ? cancel.status() : Call(std::move(arguments));
      } catch (const nb::python_error& error) {
        result = ToStatus(error);
      }
      return absl::OkStatus();
    }));
    return result;
  }

  absl::StatusOr<Value> Call(std::vector<Value> arguments) const {
    const nb::object converted = FromValue(Value::Tuple(std::move(arguments)), {.form = form});
    const nb::object returned = CallPython(function.get(), nb::borrow<nb::tuple>(converted));
    if (result_type) {
      // The function may write to the same array in its next run, before this result is sent. The
      // server checks the shapes, since it knows how many rows the batch has.
      return ToValue(returned, *result_type,
                     {.name = "result", .check_shapes = false, .copy = true});
    }
    if (returned.is_none()) return Value();
    return InvalidArgument("the signature has no result, but the function returned ",
                           Py_TYPE(returned.ptr())->tp_name);
  }

  SharedObject function;
  std::optional<Type> result_type;
  ArrayForm form;
};

// A server's destructor waits for its callables, and nothing can stop a Python function. So if one
// is still running, another thread does that waiting.
void DestroyWithoutWaiting(serving::Server* pointer) {
  std::unique_ptr<serving::Server> server(pointer);
  server->Shutdown();
  if (server->stats().running_calls == 0) return;
  internal::StartThread([server = std::move(server)]() mutable { server.reset(); }).detach();
}

class Server {
 public:
  Server(std::vector<std::string> addresses, nb::handle tls, bool insecure,
         const std::string& device) {
    ServerOptions options{.tls = ToTlsOptions(tls), .insecure = insecure};
    options.engine.ops = OpsWithPython();
    options.engine.device = ToDevice(device, {});
    server_ = DestroyedWithoutGil(std::shared_ptr<serving::Server>(
        new serving::Server(std::move(addresses), std::move(options)), &DestroyWithoutWaiting));
  }

  void BindCallable(std::string_view name, std::string_view text, nb::handle function, bool dlpack,
                    const serving::BindOptions& options) const {
    const serving::Signature signature = Unwrap(serving::Signature::Parse(text));
    PythonCallable callable{Share(function), signature.result,
                            dlpack ? ArrayForm::kDLPack : ArrayForm::kNumPy};
    Run([&] { return server_->Bind(name, signature, std::move(callable), options); });
  }

  void BindComputation(std::string_view name, const Computation& computation,
                       const serving::BindOptions& options) const {
    Run([&] { return server_->Bind(name, computation, options); });
  }

  void Start() const {
    Run([&] { return server_->Start(); });
  }

  // A forked process lacks the server's threads, and has nothing to stop.
  void Shutdown() const {
    if (getpid() != process_) return;
    const WithoutGil unlocked;
    server_->Shutdown();
  }

  std::vector<std::string> addresses() const { return server_->addresses(); }

  nb::tuple stats() const {
    const serving::Server::Stats stats = server_->stats();
    return nb::make_tuple(stats.waiting_calls, stats.running_calls, stats.finished_runs);
  }

 private:
  // Runs `work` without the GIL, and raises its error.
  void Run(absl::FunctionRef<absl::Status()> work) const {
    if (getpid() != process_) {
      Raise(FailedPrecondition("a server cannot be used in a fork of the process that made it"));
    }
    std::optional<WithoutGil> unlocked(std::in_place);
    const absl::Status status = work();
    unlocked.reset();
    Check(status);
  }

  std::shared_ptr<serving::Server> server_;
  pid_t process_ = getpid();
};

void MakeBindOptions(serving::BindOptions* options, std::optional<bool> batched,
                     std::optional<int64_t> batch_size, std::optional<double> max_wait,
                     size_t max_pending_calls, size_t max_pending_bytes) {
  new (options) serving::BindOptions{.batch_size = batch_size,
                                     .max_pending_calls = max_pending_calls,
                                     .max_pending_bytes = max_pending_bytes};
  if (batched) options->batching = *batched ? serving::Batching::kOn : serving::Batching::kOff;
  if (max_wait) options->max_wait = absl::Seconds(*max_wait);
}

}  // namespace

void BindServer(nb::module_& module) {
  nb::class_<serving::BindOptions>(module, "BindOptions", "See `muster.Server.bind`.")
      .def("__init__", &MakeBindOptions, "batched"_a.none(), "batch_size"_a.none(),
           "max_wait"_a.none(), "max_pending_calls"_a, "max_pending_bytes"_a);
  nb::class_<Server>(module, "Server", "What `muster.Server` wraps.")
      .def(nb::init<std::vector<std::string>, nb::handle, bool, const std::string&>(),
           "addresses"_a, "tls"_a.none(), "insecure"_a, "device"_a)
      .def("bind_callable", &Server::BindCallable, "name"_a, "signature"_a, "function"_a,
           "dlpack"_a, "options"_a)
      .def("bind_computation", &Server::BindComputation, "name"_a, "computation"_a, "options"_a)
      .def("start", &Server::Start)
      .def("shutdown", &Server::Shutdown)
      .def("addresses", &Server::addresses)
      .def("stats", &Server::stats);
}

}  // namespace muster::python
