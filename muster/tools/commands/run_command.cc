#include <algorithm>
#include <cstdio>
#include <utility>

#include "muster/base/status.h"
#include "muster/executors/context.h"
#include "muster/learning/file_resolver.h"
#include "muster/serialization/file.h"
#include "muster/service/remote.h"
#include "muster/tools/commands/commands.h"
#include "muster/tools/flags/accept_flags.h"
#include "muster/tools/flags/device_flags.h"
#include "muster/tools/flags/limit_flags.h"
#include "muster/tools/flags/pool_flags.h"
#include "muster/tools/flags/tls_flags.h"
#include "muster/tools/internal/json_value.h"

namespace muster::internal {
namespace {

absl::StatusOr<RemoteMode> ParseMode(std::string_view name) {
  if (name == "streaming") return RemoteMode::kStreaming;
  if (name == "request-reply") return RemoteMode::kRequestReply;
  if (name == "tff") return RemoteMode::kTff;
  return InvalidArgument("--mode is streaming, request-reply or tff, and not ", Quote(name));
}

bool IsSitesData(const Type& type) {
  return type.is_federated() && type.placement() == Placement::kClients && !type.all_equal();
}

// On sites, their data stands for the parameter, or the elements of it, that are at the clients.
// This is the rest, which --arg gives.
std::optional<Type> WithoutSitesData(const Type& parameter) {
  if (IsSitesData(parameter)) return std::nullopt;
  if (std::ranges::none_of(parameter.is_tuple() ? parameter.elements() : std::span<const Type>(),
                           IsSitesData)) {
    return parameter;
  }
  std::vector<Type> elements;
  std::vector<std::string> names;
  for (size_t i = 0; i < parameter.elements().size(); ++i) {
    if (IsSitesData(parameter.elements()[i])) continue;
    elements.push_back(parameter.elements()[i]);
    names.emplace_back(parameter.names()[i]);
  }
  if (elements.empty()) return std::nullopt;
  return Type::Tuple(std::move(elements), std::move(names));
}

Value WithSitesData(const Type& parameter, const std::optional<Value>& rest,
                    const Coordinator& coordinator) {
  if (IsSitesData(parameter)) return coordinator.data(parameter.member());
  if (!parameter.is_tuple()) return *rest;
  std::vector<Value> elements;
  size_t taken = 0;
  for (const Type& element : parameter.elements()) {
    elements.push_back(IsSitesData(element) ? coordinator.data(element.member())
                                            : (*rest)[taken++]);
  }
  return Value::Tuple(std::move(elements), parameter.names());
}

std::optional<Type> ParameterOf(const Computation& computation) {
  const std::optional<Type>& type = computation.type();
  if (!type || !type->is_function() || type->parameter() == nullptr) return std::nullopt;
  return *type->parameter();
}

class RunCommand final : public Command {
 public:
  std::vector<Flag> Flags() override {
    const std::vector<Flag> own = {
        {"FILE", &path_, "A saved computation, or a Computation message from TFF"},
        {"--arg", &argument_, "The argument as JSON, or @PATH of a file of JSON"},
        {"--clients", &clients_, "The number of clients, if the argument does not say", {{0, 1e9}}},
        {"--seed", &seed_, "Makes random draws repeat from run to run"},
        {"--threads", &threads_, "Compute threads; 0 is one for each usable core", {{0, 4096}}},
        {"--timeout", &timeout_seconds_, "Give up after this many seconds", {{0, 1e9}}},
        {"--max-elements", &json_.max_elements, "The longest sequence to print", {{0, 1e9}}},
        {"--data-root", &json_.engine.data_root, "The folder under which graphs may read files"},
        {"--remote", &remote_, "Run it on the worker at HOST:PORT or unix:PATH"},
        {"--mode", &mode_, "With --remote: streaming, request-reply, or tff for TFF's own worker"},
    };
    return Joined({own, device_.After({}), pool_.After({}), accept_.Flags(), tls_.After({}),
                   limits_.After({})});
  }

  absl::Status Run() override {
    MUSTER_RETURN_IF_ERROR(limits_.Apply());
    MUSTER_RETURN_IF_ERROR(device_.ApplyTo(json_.engine));
    MUSTER_ASSIGN_OR_RETURN(const Computation computation, LoadComputation(path_));
    MUSTER_RETURN_IF_ERROR(accept_.Check());
    if (accept_.has_address()) return RunOnSites(computation);
    MUSTER_ASSIGN_OR_RETURN(std::optional<Value> argument, ReadArgument(ParameterOf(computation)));
    MUSTER_ASSIGN_OR_RETURN(std::shared_ptr<ExecutorFactory> factory, MakeFactory());
    StartClock();
    return InvokeAndPrint(std::move(factory), computation, std::move(argument));
  }

 private:
  void StartClock() {
    if (timeout_seconds_) json_.cancel = CancelToken::After(absl::Seconds(*timeout_seconds_));
  }

  absl::Status RunOnSites(const Computation& computation) {
    if (remote_ || pool_.has_workers() || mode_ != "streaming" || clients_) {
      return InvalidArgument(
          "--accept goes with none of --remote, --mode, --workers and --clients");
    }
    const std::optional<Type> parameter = ParameterOf(computation);
    MUSTER_ASSIGN_OR_RETURN(std::optional<Value> argument,
                            ReadArgument(parameter ? WithoutSitesData(*parameter) : std::nullopt));
    MUSTER_ASSIGN_OR_RETURN(const auto coordinator, accept_.Start(Local(), tls_.Get()));
    StartClock();
    MUSTER_RETURN_IF_ERROR(coordinator->WaitForSites(json_.cancel).status());
    if (parameter) argument = WithSitesData(*parameter, argument, *coordinator);
    MUSTER_RETURN_IF_ERROR(
        InvokeAndPrint(coordinator->factory(), computation, std::move(argument)));
    LogParticipation(*coordinator);
    return absl::OkStatus();
  }

  absl::Status InvokeAndPrint(std::shared_ptr<ExecutorFactory> factory,
                              const Computation& computation, std::optional<Value> argument) const {
    const Context context(std::move(factory), seed_);
    MUSTER_ASSIGN_OR_RETURN(const Value result,
                            context.Invoke(computation, std::move(argument),
                                           {.cancel = json_.cancel, .num_clients = clients_}));
    MUSTER_ASSIGN_OR_RETURN(const std::string text, ValueToJson(result, json_));
    std::puts(text.c_str());
    return absl::OkStatus();
  }

  absl::StatusOr<std::optional<Value>> ReadArgument(const std::optional<Type>& parameter) const {
    if (!parameter && !argument_) return std::nullopt;
    if (!parameter) return InvalidArgument("the computation takes no --arg");
    if (!argument_) return InvalidArgument("the computation needs an --arg of type ", *parameter);
    MUSTER_ASSIGN_OR_RETURN(const std::string json, ExpandJsonArgument(*argument_));
    return ValueFromJson(json, *parameter);
  }

  absl::StatusOr<std::shared_ptr<ExecutorFactory>> MakeFactory() const {
    RemoteOptions options{.tls = tls_.Get()};
    MUSTER_ASSIGN_OR_RETURN(options.mode, ParseMode(mode_));
    if (remote_ && pool_.has_workers())
      return InvalidArgument("give --remote or --workers, not both");
    if (remote_ && json_.engine.device) {
      return InvalidArgument("with --remote, give --device to the worker");
    }
    if (remote_) return MakeRemoteExecutorFactory(*remote_, options);
    if (options.mode != RemoteMode::kStreaming) return InvalidArgument("--mode needs --remote");
    if (options.tls && !pool_.has_workers())
      return InvalidArgument("the TLS flags need --remote or --workers");
    return pool_.MakeFactory(Local(), options.tls);
  }

  LocalOptions Local() const {
    return {.threads = threads_,
            .engine = json_.engine,
            .data_resolver = MakeFileResolver(json_.engine.data_root)};
  }

  std::string path_;
  std::optional<std::string> argument_;
  std::optional<int64_t> clients_;
  std::optional<uint64_t> seed_;
  std::optional<double> timeout_seconds_;
  int threads_ = 0;
  JsonOptions json_;
  std::optional<std::string> remote_;
  std::string mode_ = "streaming";
  TlsFlags tls_;
  DeviceFlags device_;
  PoolFlags pool_;
  AcceptFlags accept_;
  LimitFlags limits_;
};

}  // namespace

std::unique_ptr<Command> MakeRunCommand() { return std::make_unique<RunCommand>(); }

}  // namespace muster::internal
