// Binds muster::serving::Client, which `muster.Client` wraps.

#include "muster/serving/client.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <stdexcept>
#include <utility>

#include "gil.h"
#include "muster/base/scheduler.h"
#include "muster/base/status.h"
#include "runtime.h"
#include "values.h"

namespace muster::python {
namespace {

using namespace nb::literals;
using serving::FunctionInfo;

std::vector<Value> ToArguments(const FunctionInfo& function, const nb::tuple& given, bool copy) {
  const Type& parameters = function.signature.parameters;
  if (given.size() != parameters.elements().size()) {
    Raise(InvalidArgument(function.name, " expects ", parameters.elements().size(), " arguments, ",
                          parameters, ", but got ", given.size()));
  }
  std::vector<Value> arguments;
  for (size_t i = 0; i < given.size(); ++i) {
    // The server knows which shapes may join a batch.
    arguments.push_back(
        Unwrap(ToValue(given[i], parameters.elements()[i],
                       {.name = Concat("arg[", i, "]"), .check_shapes = false, .copy = copy})));
  }
  return arguments;
}

nb::object FromResult(Value result, const std::optional<Type>& type) {
  return type ? FromValue(std::move(result).WithNamesFrom(*type)) : nb::none();
}

// Hands the outcome of a call to Python. It may block, which the network's thread must not.
void Deliver(absl::StatusOr<Value> result, std::optional<Type> type, SharedObject on_done) {
  Scheduler::Default()->PostBlocking(
      [result = std::move(result), type = std::move(type), on_done = std::move(on_done)]() mutable {
        WithGil([&] {
          nb::object value = nb::none();
          nb::object error = nb::none();
          try {
            value = FromResult(Unwrap(std::move(result)), type);
          } catch (const nb::python_error& raised) {
            error = nb::borrow(raised.value());
          }
          CallPython(on_done.get(), nb::make_tuple(value, error));
          on_done.reset();
          return absl::OkStatus();
        }).IgnoreError();
      });
}

// Its methods need the GIL, which also guards `client_`.
class FunctionClient {
 public:
  FunctionClient(const std::string& address, nb::handle tls) {
    const serving::ClientOptions options{.tls = ToTlsOptions(tls),
                                         .connect_timeout = absl::Seconds(4)};
    Check(CheckMayWait());
    absl::StatusOr<std::unique_ptr<serving::Client>> connected = [&] {
      const WithoutGil unlocked;
      return serving::Client::Connect(address, options);
    }();
    client_ = DestroyedWithoutGil(std::shared_ptr(Unwrap(std::move(connected))));
  }

  std::vector<FunctionInfo> functions() const { return Usable()->functions(); }

  nb::object Call(const FunctionInfo& function, const nb::tuple& given,
                  std::optional<double> timeout) const {
    const std::shared_ptr<const serving::Client> client = Usable();
    std::vector<Value> arguments = ToArguments(function, given, /*copy=*/false);
    const auto start = [&](const CancelToken& cancel) {
      return client->CallAsync(function.name, std::move(arguments), cancel);
    };
    return FromResult(Await<Value>(start, Limited(timeout).token()), function.signature.result);
  }

  CancelSource Start(const FunctionInfo& function, const nb::tuple& given,
                     std::optional<double> timeout, nb::handle on_done) const {
    const std::shared_ptr<const serving::Client> client = Usable();
    std::vector<Value> arguments = ToArguments(function, given, /*copy=*/true);
    CancelSource source = Limited(timeout);
    auto deliver = [type = function.signature.result,
                    on_done = Share(on_done)](absl::StatusOr<Value> result) mutable {
      Deliver(std::move(result), std::move(type), std::move(on_done));
    };
    const WithoutGil unlocked;
    client->CallAsync(function.name, std::move(arguments), source.token())
        .OnReady(std::move(deliver));
    return source;
  }

  void Close() {
    const std::shared_ptr<const serving::Client> client = std::move(client_);
    if (process_ != getpid()) return;
    const WithoutGil unlocked;
    closing_.Cancel(absl::CancelledError("the client was closed"));
  }

 private:
  std::shared_ptr<const serving::Client> Usable() const {
    if (process_ != getpid()) {
      throw std::runtime_error(
          "a client of Muster's cannot be used after a fork; start processes with 'spawn'");
    }
    if (!client_) throw std::runtime_error("the client is closed");
    return client_;
  }

  CancelSource Limited(std::optional<double> timeout) const {
    return CancelSource(closing_.token(),
                        timeout ? absl::Now() + absl::Seconds(*timeout) : absl::InfiniteFuture());
  }

  std::shared_ptr<const serving::Client> client_;
  CancelSource closing_;
  pid_t process_ = getpid();
};

}  // namespace

void BindClient(nb::module_& module) {
  nb::class_<FunctionInfo>(module, "FunctionInfo", "A function that a server lists.")
      .def_prop_ro("name", [](const FunctionInfo& self) { return ToText(self.name); })
      .def_prop_ro("parameters", [](const FunctionInfo& self) { return self.signature.parameters; })
      .def_prop_ro("result", [](const FunctionInfo& self) { return self.signature.result; })
      .def_ro("batch_size", &FunctionInfo::batch_size);

  nb::class_<FunctionClient>(module, "Client", "What `muster.Client` wraps.")
      .def(nb::init<const std::string&, nb::handle>(), "address"_a, "tls"_a = nb::none())
      .def("functions", &FunctionClient::functions)
      .def("call", &FunctionClient::Call, "function"_a, "arguments"_a, "timeout"_a = nb::none())
      .def("start", &FunctionClient::Start, "function"_a, "arguments"_a, "timeout"_a.none(),
           "on_done"_a, "Calls on_done(result, error) later, on one of Muster's threads.")
      .def("close", &FunctionClient::Close, "Cancels the calls in progress.");
}

}  // namespace muster::python
