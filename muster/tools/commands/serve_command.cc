#include "muster/base/status.h"
#include "muster/serialization/file.h"
#include "muster/serving/server.h"
#include "muster/tools/commands/commands.h"
#include "muster/tools/flags/limit_flags.h"
#include "muster/tools/flags/listen_flags.h"
#include "muster/tools/internal/server_process.h"

namespace muster::internal {
namespace {

absl::StatusOr<serving::Batching> ParseBatching(std::string_view name) {
  if (name == "auto") return serving::Batching::kAuto;
  if (name == "on") return serving::Batching::kOn;
  if (name == "off") return serving::Batching::kOff;
  return InvalidArgument("--batch is auto, on or off, and not ", Quote(name));
}

class ServeCommand final : public Command {
 public:
  std::vector<Flag> Flags() override {
    std::vector<Flag> flags = server_limits_.After(limits_.After(process_.After(listen_.Before({
        {"FUNCTIONS", &functions_, "NAME=FILE: a saved computation, and the name to call it by"},
        {"--batch", &batching_,
         "Gather calls into batches: auto (if rows provably do not affect each other), on or off"},
        {"--batch-size",
         &binding_.batch_size,
         "For computations whose leading sizes are unknown",
         {{1, 1e9}}},
        {"--max-wait",
         &max_wait_seconds_,
         "Seconds after which a batch runs partly filled; by default 0.002 if its rows provably do "
         "not affect each other, and otherwise never",
         {{0, 1e9}}},
        {"--max-pending",
         &binding_.max_pending_calls,
         "The most calls of one function that may be waiting or running",
         {{1, 1e15}}},
        {"--clients",
         &binding_.num_clients,
         "For federated computations whose arguments do not say how many there are",
         {{0, 1e9}}},
    }))));
    // It has no sessions, and does not drain: a signal closes it at once.
    std::erase_if(flags, [](const Flag& flag) {
      return flag.name.starts_with("--max-session") || flag.name == "--drain-timeout";
    });
    return flags;
  }

  absl::Status Run() override {
    MUSTER_RETURN_IF_ERROR(limits_.Apply());
    MUSTER_RETURN_IF_ERROR(server_limits_.Apply());
    MUSTER_RETURN_IF_ERROR(process_.Start());
    MUSTER_RETURN_IF_ERROR(listen_.Apply());
    MUSTER_ASSIGN_OR_RETURN(binding_.batching, ParseBatching(batching_));
    if (max_wait_seconds_) binding_.max_wait = absl::Seconds(*max_wait_seconds_);

    serving::Server server({options_.address}, options_);
    for (const std::string& function : functions_) MUSTER_RETURN_IF_ERROR(Bind(server, function));
    MUSTER_RETURN_IF_ERROR(server.Start());
    const auto status = [&] {
      ProcessStatus now = ReadProcessStatus({}, options_.engine);
      now.running_computations = server.stats().running_calls;
      return now;
    };
    return process_.ServeUntilStopped(server.addresses()[0], status, [&] { server.Shutdown(); });
  }

 private:
  absl::Status Bind(serving::Server& server, const std::string& function) const {
    const size_t equals = function.find('=');
    if (equals == std::string::npos) {
      return InvalidArgument("expected NAME=FILE, but got ", Quote(function));
    }
    MUSTER_ASSIGN_OR_RETURN(const Computation computation,
                            LoadComputation(function.substr(equals + 1)));
    return server.Bind(function.substr(0, equals), computation, binding_);
  }

  std::vector<std::string> functions_;
  std::string batching_ = "auto";
  std::optional<double> max_wait_seconds_;
  serving::BindOptions binding_;
  ServerOptions options_;
  ListenFlags listen_{options_};
  ServerProcess process_;
  LimitFlags limits_;
  ServerLimitFlags server_limits_{options_};
};

}  // namespace

std::unique_ptr<Command> MakeServeCommand() { return std::make_unique<ServeCommand>(); }

}  // namespace muster::internal
