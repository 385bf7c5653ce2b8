#include <cstdio>

#include "muster/base/status.h"
#include "muster/executors/context.h"
#include "muster/learning/file_resolver.h"
#include "muster/serialization/file.h"
#include "muster/service/remote.h"
#include "muster/tools/commands/commands.h"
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

class RunCommand final : public Command {
 public:
  std::vector<Flag> Flags() override {
    return limits_.After(tls_.After(pool_.After({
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
    })));
  }

  absl::Status Run() override {
    MUSTER_RETURN_IF_ERROR(limits_.Apply());
    MUSTER_ASSIGN_OR_RETURN(const Computation computation, LoadComputation(path_));
    MUSTER_ASSIGN_OR_RETURN(std::optional<Value> argument, ReadArgument(computation));
    MUSTER_ASSIGN_OR_RETURN(std::shared_ptr<ExecutorFactory> factory, MakeFactory());
    if (timeout_seconds_) json_.cancel = CancelToken::After(absl::Seconds(*timeout_seconds_));
    const Context context(std::move(factory), seed_);
    MUSTER_ASSIGN_OR_RETURN(const Value result,
                            context.Invoke(computation, std::move(argument),
                                           {.cancel = json_.cancel, .num_clients = clients_}));
    MUSTER_ASSIGN_OR_RETURN(const std::string text, ValueToJson(result, json_));
    std::puts(text.c_str());
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<std::optional<Value>> ReadArgument(const Computation& computation) const {
    const std::optional<Type>& type = computation.type();
    const Type* const parameter = type && type->is_function() ? type->parameter() : nullptr;
    if (parameter == nullptr && !argument_) return std::nullopt;
    if (parameter == nullptr) return InvalidArgument("the computation takes no --arg");
    if (!argument_) return InvalidArgument("the computation needs an --arg of type ", *parameter);
    MUSTER_ASSIGN_OR_RETURN(const std::string json, ExpandJsonArgument(*argument_));
    return ValueFromJson(json, *parameter);
  }

  absl::StatusOr<std::shared_ptr<ExecutorFactory>> MakeFactory() const {
    RemoteOptions options{.tls = tls_.Get()};
    MUSTER_ASSIGN_OR_RETURN(options.mode, ParseMode(mode_));
    if (remote_ && pool_.has_workers())
      return InvalidArgument("give --remote or --workers, not both");
    if (remote_) return MakeRemoteExecutorFactory(*remote_, options);
    if (options.mode != RemoteMode::kStreaming) return InvalidArgument("--mode needs --remote");
    if (options.tls && !pool_.has_workers())
      return InvalidArgument("the TLS flags need --remote or --workers");
    return pool_.MakeFactory({.threads = threads_,
                              .engine = json_.engine,
                              .data_resolver = MakeFileResolver(json_.engine.data_root)},
                             options.tls);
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
  PoolFlags pool_;
  LimitFlags limits_;
};

}  // namespace

std::unique_ptr<Command> MakeRunCommand() { return std::make_unique<RunCommand>(); }

}  // namespace muster::internal
