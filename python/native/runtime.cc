#include "runtime.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <stdexcept>
#include <utility>

#include "arguments.h"
#include "gil.h"
#include "muster/base/scheduler.h"
#include "muster/base/status.h"
#include "muster/learning/file_resolver.h"
#include "muster/service/worker_pool.h"
#include "python_function.h"
#include "remote_worker.h"
#include "values.h"

namespace muster::python {
namespace {

using namespace nb::literals;

constexpr absl::Duration kConnectTimeout = absl::Seconds(4);

RuntimeOptions Completed(RuntimeOptions options) {
  LocalOptions& local = options.local;
  local.engine.ops = OpsWithPython();
  if (local.threads > 0) {
    local.engine.scheduler =
        DestroyedWithoutGil(std::make_shared<Scheduler>(std::exchange(local.threads, 0)));
  }
  local.data_resolver = MakeFileResolver(local.engine.data_root);
  return options;
}

// The length of a list of clients' members in the value, if it has one.
std::optional<int64_t> CountClients(const Value& value) {
  if (!value.HasPlacement()) return std::nullopt;
  if (value.is_federated()) {
    return value.all_equal() ? std::nullopt : std::optional(std::ssize(value.members()));
  }
  for (const Value& element : value.elements()) {
    if (const std::optional<int64_t> count = CountClients(element)) return count;
  }
  return std::nullopt;
}

// Executors may keep one member for clients that all have the same, or one for each of them,
// whatever the type says. Python's caller gets what the type says.
Value ListClientsAsTyped(Value value, const Type& type, int64_t num_clients) {
  if (!value.HasPlacement()) return value;
  if (value.is_federated()) {
    if (!type.is_federated() || type.all_equal() == value.all_equal()) return value;
    if (value.all_equal())
      return Value::AtClients(std::vector(num_clients, value.member()), type.member());
    if (!value.members().empty()) return Value::AtAllClients(value.member());
    Raise(InvalidArgument("a result of type ", type, " has no value when there are no clients"));
  }
  if (!type.is_tuple() || type.elements().size() != value.elements().size()) return value;
  std::vector<Value> elements = std::move(value).TakeParts();
  for (size_t i = 0; i < elements.size(); ++i) {
    elements[i] = ListClientsAsTyped(std::move(elements[i]), type.elements()[i], num_clients);
  }
  return Value::Tuple(std::move(elements), type.names());
}

// Programs of TFF's take UNAVAILABLE and FAILED_PRECONDITION to mean that they should try again, so
// a computation's own failure has neither code. Only a lost worker stays UNAVAILABLE.
absl::Status WithCodeForCaller(const absl::Status& status, bool remote) {
  if (absl::IsFailedPrecondition(status)) return absl::InvalidArgumentError(status.message());
  return absl::IsUnavailable(status) && !remote ? absl::AbortedError(status.message()) : status;
}

void Construct(Runtime* self, std::vector<std::string> workers, std::string address, nb::handle tls,
               std::optional<uint64_t> seed, int threads, nb::handle data_root,
               std::optional<double> patience, bool tff, const std::string& device,
               size_t device_memory, const std::string& precision, bool allow_cpu) {
  RuntimeOptions options{.workers = std::move(workers),
                         .address = std::move(address),
                         .remote = {.tls = ToTlsOptions(tls)},
                         .local = {.threads = threads, .engine = {.data_root = ToPath(data_root)}},
                         .seed = seed};
  if (!options.address.empty()) options.remote.connect_timeout = kConnectTimeout;
  if (tff) options.remote.mode = RemoteMode::kTff;
  if (patience) options.faults.patience = absl::Seconds(*patience);
  options.local.engine.device = ToDevice(device, {precision, device_memory, allow_cpu});
  new (self) Runtime(std::move(options));
}

std::vector<std::string> DeviceNames() {
  const WithoutGil unlocked;
  std::vector<std::string> names = {"cpu"};
  for (const DeviceDescription& device : ListDevices().devices) names.push_back(device.name);
  return names;
}

nb::object CallFromPython(const Runtime& runtime, const Computation& computation,
                          const nb::tuple& arguments, const nb::dict& named,
                          int64_t default_num_clients, bool dlpack) {
  return runtime.Call(computation, arguments, named, default_num_clients,
                      dlpack ? ArrayForm::kDLPack : ArrayForm::kNumPy);
}

std::shared_ptr<const Runtime> DefaultRuntime() {
  // The GIL guards these, and the runtime is never destroyed.
  static auto* const runtime = new std::shared_ptr<const Runtime>;
  static pid_t process = 0;
  if (process != getpid()) {
    auto made = std::make_shared<const Runtime>(RuntimeOptions());
    runtime->swap(made);
    process = getpid();
  }
  return *runtime;
}

}  // namespace

Runtime::Runtime(RuntimeOptions options)
    : options_(Completed(std::move(options))),
      factory_(MakeFactory(options_)),
      context_(factory_, options_.seed),
      process_(getpid()) {
  if (!options_.address.empty()) {
    remote_ = DestroyedWithoutGil(std::make_shared<RemoteWorker>(factory_));
  }
}

std::shared_ptr<ExecutorFactory> Runtime::MakeFactory(const RuntimeOptions& options) {
  if (options.factory) return DestroyedWithoutGil(options.factory);
  const auto make = [&] {
    const WithoutGil unlocked;
    if (!options.address.empty()) return MakeRemoteExecutorFactory(options.address, options.remote);
    if (options.workers.empty()) return MakeLocalExecutorFactory(options.local);
    return ConnectWorkerPool(options.workers, options.remote,
                             {.local = options.local, .faults = options.faults});
  };
  Check(CheckMayWait());
  return DestroyedWithoutGil(Unwrap(make()));
}

void Runtime::Close() const {
  if (process_ != getpid()) return;
  const WithoutGil unlocked;
  closing_.Cancel(absl::CancelledError("the runtime was closed"));
  if (remote_) remote_->Close();
  factory_->CleanUp();
}

void Runtime::CheckUsable() const {
  if (process_ != getpid()) {
    throw std::runtime_error(
        "a runtime of Muster's cannot be used after a fork; start processes with 'spawn'");
  }
  if (closed().cancelled()) throw std::runtime_error("the runtime is closed");
}

void Runtime::Connect() const {
  CheckUsable();
  if (remote_) Await<Value>([&](const CancelToken& cancel) { return remote_->Connect(cancel); });
}

Value Runtime::Invoke(const Computation& computation, std::optional<Value> argument,
                      int64_t num_clients, const CancelToken& cancel) const {
  CheckUsable();
  const CancelSource stop(cancel);
  const CancelRegistration on_close =
      closed().OnCancel([stop, reason = closed()] { stop.Cancel(reason.status()); });
  const auto start = [&](const CancelToken& token) {
    Promise<Value> promise;
    Pending<Value> result = promise.pending();
    (remote_ ? remote_->Invoke(computation, argument, num_clients, token)
             : context_.InvokeAsync(computation, std::move(argument),
                                    {.cancel = token, .num_clients = num_clients}))
        .OnReady([promise = std::move(promise),
                  remote = remote_ != nullptr](absl::StatusOr<Value> value) mutable {
          promise.Set(value.ok() ? std::move(value) : WithCodeForCaller(value.status(), remote));
        });
    return result;
  };
  Value result = Await<Value>(start, stop.token());
  const std::optional<Type>& type = computation.type();
  if (!type || !type->is_function()) return result;
  return ListClientsAsTyped(std::move(result).WithNamesFrom(type->result()), type->result(),
                            num_clients);
}

nb::object Runtime::Call(const Computation& computation, const nb::tuple& arguments,
                         const nb::dict& named, int64_t default_num_clients, ArrayForm form) const {
  const std::optional<Type>& type = computation.type();
  if (!type || !type->is_function()) Raise(InvalidArgument("the computation is not a function"));
  std::optional<Value> argument;
  if (const std::optional<nb::object> packed = Unwrap(PackArguments(*type, arguments, named))) {
    argument = Unwrap(ToValue(*packed, *type->parameter()));
  }
  const int64_t num_clients =
      (argument ? CountClients(*argument) : std::nullopt).value_or(default_num_clients);
  return FromValue(Invoke(computation, std::move(argument), num_clients),
                   {.form = form, .engine = options_.local.engine});
}

std::shared_ptr<const Runtime> RuntimeOf(nb::handle runtime) {
  if (runtime.is_none()) return DefaultRuntime();
  if (!nb::hasattr(runtime, "_native")) {
    throw nb::type_error(
        Concat("expected a muster.Runtime, not ", Py_TYPE(runtime.ptr())->tp_name).c_str());
  }
  const nb::object native = runtime.attr("_native")();
  const std::shared_ptr<const Runtime> found(Share(native), nb::cast<const Runtime*>(native));
  found->CheckUsable();
  return found;
}

std::optional<TlsOptions> ToTlsOptions(nb::handle tls) {
  if (tls.is_none()) return std::nullopt;
  return TlsOptions{.certificate_file = ToPath(tls.attr("certificate")),
                    .key_file = ToPath(tls.attr("key")),
                    .ca_file = ToPath(tls.attr("ca"))};
}

std::shared_ptr<Accelerator> ToDevice(const std::string& name, const GpuOptions& options) {
  const auto open = [&] {
    const WithoutGil unlocked;
    return OpenDevice(name, options);
  };
  std::shared_ptr<Accelerator> device = Unwrap(open());
  return device ? DestroyedWithoutGil(std::move(device)) : nullptr;
}

std::string ToPath(nb::handle path) {
  if (path.is_none()) return "";
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(path.ptr(), &encoded) == 0) nb::raise_python_error();
  return nb::steal<nb::bytes>(encoded).c_str();
}

void BindRuntime(nb::module_& module) {
  nb::class_<CancelSource>(module, "Cancellation", "Stops a call from another thread.")
      .def(nb::init<>())
      .def("cancel", [](const CancelSource& self) {
        const WithoutGil unlocked;
        self.Cancel();
      });

  module.def("devices", &DeviceNames,
             "What `device=` can name: \"cpu\", and each GPU, as in \"cuda:0\".");

  nb::class_<Runtime>(module, "Runtime", "What `muster.Runtime` wraps.")
      .def("__init__", &Construct, nb::kw_only(), "workers"_a = nb::tuple(), "address"_a = "",
           "tls"_a = nb::none(), "seed"_a = nb::none(), "threads"_a = 0, "data_root"_a = nb::none(),
           "patience"_a = nb::none(), "tff"_a = false, "device"_a = "cpu", "device_memory"_a = 0,
           "precision"_a = "float32", "allow_cpu"_a = false,
           "With `tff`, it speaks TensorFlow Federated's protocol to `address`.")
      .def("connect", &Runtime::Connect, "Raises unless the worker at `address` answers.")
      .def("call", &CallFromPython, "computation"_a, "arguments"_a, "named"_a,
           "default_num_clients"_a = 0, "dlpack"_a = false)
      .def("close", &Runtime::Close, "Cancels the calls in progress.");
}

}  // namespace muster::python
