#include "muster/serving/server.h"

#include <mutex>
#include <utility>

#include "muster/base/support/escape.h"
#include "muster/rpc/support/health.h"
#include "muster/service/support/listen_options.h"
#include "muster/service/support/process_status.h"
#include "muster/serving/internal/function_service.h"
#include "muster/serving/internal/hosted_service.h"
#include "muster/serving/internal/implementation.h"

namespace muster::serving {
namespace {

using ::muster::internal::Listener;
using ::muster::internal::ListenOptions;

// Names are listed in messages, and in a .proto's `string`, which must be UTF-8.
absl::Status CheckName(std::string_view name) {
  constexpr size_t kMostBytes = 200;
  if (!name.empty() && name.size() <= kMostBytes &&
      ::muster::internal::EscapeForOneLine(name) == name) {
    return absl::OkStatus();
  }
  return InvalidArgument("a function's name must be 1 to ", kMostBytes,
                         " bytes of printable text, unlike ", Quote(name));
}

// One spell of serving, from Start to Shutdown.
class Opening {
 public:
  Opening(const internal::FunctionTable& functions, const ServerOptions& options)
      : service_(std::make_shared<internal::FunctionService>(functions, options.max_value_bytes)),
        status_(::muster::internal::MakeStatusService([functions, engine = options.engine] {
          auto status = ::muster::internal::ReadProcessStatus({}, engine);
          status.running_computations = Tally(functions).running_calls;
          return status;
        })) {}
  ~Opening() { service_->Close(); }

  // Gives the address with the port that it took.
  absl::StatusOr<std::string> Listen(const ListenOptions& options) {
    ::muster::internal::Service functions = service_->Methods();
    ::muster::internal::Service health =
        ::muster::internal::MakeHealthService({functions.name, status_.name});
    MUSTER_ASSIGN_OR_RETURN(
        std::unique_ptr<Listener> listener,
        Listener::Start(options, {std::move(functions), status_, std::move(health)}));
    return listeners_.emplace_back(std::move(listener))->address().ToString();
  }

 private:
  const std::shared_ptr<internal::FunctionService> service_;
  const ::muster::internal::Service status_;
  std::vector<std::unique_ptr<Listener>> listeners_;
};

}  // namespace

struct Server::Parts {
  absl::Status Add(std::string_view name, absl::StatusOr<internal::Implementation> made,
                   const BindOptions& binding) {
    MUSTER_RETURN_IF_ERROR(CheckName(name));
    MUSTER_RETURN_IF_ERROR(Annotate(made.status(), "binding ", Quote(name)));
    const std::lock_guard lock(mutex);
    if (running) return FailedPrecondition("cannot bind ", Quote(name), " while the server runs");
    if (functions.contains(name)) {
      return Error(absl::StatusCode::kAlreadyExists, Quote(name), " is bound already");
    }
    functions.emplace(name, std::make_shared<internal::ServedFunction>(
                                std::string(name), *std::move(made), binding, runtime));
    return absl::OkStatus();
  }

  // Fills in the ports.
  absl::StatusOr<std::unique_ptr<Opening>> Open(std::vector<std::string>& where,
                                                const internal::FunctionTable& table) const {
    if (where.empty() && hosted.empty())
      return InvalidArgument("expected at least one address, but got none");
    if (table.empty()) return FailedPrecondition("no function is bound");
    std::vector<ListenOptions> checked;
    ServerOptions one = options;
    for (const std::string& address : where) {
      one.address = address;
      MUSTER_ASSIGN_OR_RETURN(checked.emplace_back(), ::muster::internal::ToListenOptions(one));
    }
    auto opened = std::make_unique<Opening>(table, options);
    for (size_t i = 0; i < where.size(); ++i) {
      MUSTER_ASSIGN_OR_RETURN(where[i], opened->Listen(checked[i]));
    }
    return opened;
  }

  const ServerOptions options;
  const std::shared_ptr<internal::Runtime> runtime = std::make_shared<internal::Runtime>(options);

  // Held throughout Start and Shutdown, which wait for network threads.
  std::mutex turning;
  std::unique_ptr<Opening> opening;
  std::vector<std::shared_ptr<internal::HostedService>> hosted;

  std::mutex mutex;
  std::vector<std::string> addresses;
  internal::FunctionTable functions;
  bool running = false;
};

Server::Server(std::vector<std::string> addresses, ServerOptions options)
    : parts_(new Parts{.options = std::move(options), .addresses = std::move(addresses)}) {}

Server::~Server() {
  Shutdown();
  for (const auto& [name, function] : parts_->functions) function->Retire();
}

absl::Status Server::Bind(std::string_view name, const Signature& signature, Callable function,
                          const BindOptions& options) {
  return parts_->Add(name, internal::ImplementCallable(signature, std::move(function), options),
                     options);
}

absl::Status Server::Bind(std::string_view name, std::string_view signature, Callable function,
                          const BindOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(const Signature parsed, Signature::Parse(signature));
  return Bind(name, parsed, std::move(function), options);
}

absl::Status Server::BindGraph(std::string_view name, const Signature& signature,
                               const GraphBody& body, const BindOptions& options) {
  return parts_->Add(name, ImplementGraph(parts_->runtime, signature, body, options), options);
}

absl::Status Server::BindGraph(std::string_view name, std::string_view signature,
                               const GraphBody& body, const BindOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(const Signature parsed, Signature::Parse(signature));
  return BindGraph(name, parsed, body, options);
}

absl::Status Server::Bind(std::string_view name, const Computation& computation,
                          const BindOptions& options) {
  return parts_->Add(name, ImplementComputation(parts_->runtime, computation, options), options);
}

absl::StatusOr<SharedVariable> Server::AddVariable(std::string_view name, Value initial) {
  return SharedVariable::Make(parts_->runtime, name, std::move(initial));
}

absl::StatusOr<SharedQueue> Server::AddQueue(std::string_view name, const Type& element,
                                             int64_t capacity) {
  return SharedQueue::Make(parts_->runtime, name, element, capacity);
}

absl::StatusOr<std::shared_ptr<RpcService>> Server::MakeService() {
  MUSTER_RETURN_IF_ERROR(::muster::internal::PrepareForAnotherServer(parts_->options));
  const std::lock_guard turning(parts_->turning);
  if (parts_->opening) return FailedPrecondition("cannot make a service while the server runs");
  return parts_->hosted.emplace_back(std::make_shared<internal::HostedService>(parts_->options));
}

absl::Status Server::Start() {
  const std::lock_guard turning(parts_->turning);
  std::unique_lock lock(parts_->mutex);
  if (parts_->running) return FailedPrecondition("the server is running already");
  parts_->running = true;
  std::vector<std::string> addresses = parts_->addresses;
  lock.unlock();

  absl::StatusOr<std::unique_ptr<Opening>> opened = parts_->Open(addresses, parts_->functions);
  lock.lock();
  parts_->running = opened.ok();
  MUSTER_ASSIGN_OR_RETURN(parts_->opening, std::move(opened));
  parts_->addresses = std::move(addresses);
  for (const auto& service : parts_->hosted) service->Open(parts_->functions);
  return absl::OkStatus();
}

void Server::Shutdown() {
  const std::lock_guard turning(parts_->turning);
  for (const auto& service : parts_->hosted) service->Close();
  parts_->opening.reset();
  const std::lock_guard lock(parts_->mutex);
  parts_->running = false;
}

std::vector<std::string> Server::addresses() const {
  const std::lock_guard lock(parts_->mutex);
  return parts_->addresses;
}

std::vector<FunctionInfo> Server::functions() const {
  const std::lock_guard lock(parts_->mutex);
  return Describe(parts_->functions);
}

Server::Stats Server::stats() const {
  const std::lock_guard lock(parts_->mutex);
  return Tally(parts_->functions);
}

}  // namespace muster::serving
