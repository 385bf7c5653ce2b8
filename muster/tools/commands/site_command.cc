#include <csignal>
#include <cstdlib>
#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/base/support/system/process_limits.h"
#include "muster/sites/site.h"
#include "muster/tools/commands/commands.h"
#include "muster/tools/flags/limit_flags.h"
#include "muster/tools/flags/policy_flags.h"
#include "muster/tools/flags/site_data_flags.h"
#include "muster/tools/flags/tls_flags.h"
#include "muster/tools/internal/observing.h"

namespace muster::internal {
namespace {

// All that a site records is on the disk before anything leaves it, so it has nothing to finish. It
// still takes the signals itself, since the first process of a container would ignore them.
void ExitOnStopSignal() {
  // A log whose reader has gone is no reason to stop.
  std::signal(SIGPIPE, SIG_IGN);
  StartThread([signals = BlockStopSignals()] {
    int signal = 0;
    sigwait(&signals, &signal);
    std::_Exit(0);
  }).detach();
}

absl::StatusOr<std::string> ProxyOfEnvironment() {
  for (const char* const variable : {"https_proxy", "HTTPS_PROXY"}) {
    const char* const url = std::getenv(variable);
    if (url != nullptr && *url != '\0') return url;
  }
  return InvalidArgument("--use-proxy needs the environment variable https_proxy");
}

class SiteCommand final : public Command {
 public:
  std::vector<Flag> Flags() override {
    const std::vector<Flag> own = {
        {"--join", &options_.coordinator, "The coordinator's HOST:PORT"},
        {"--name", &options_.name, "This site's name; by default its certificate's"},
        {"--once", &options_.once, "Exit when the run is over, and do not wait for the next"},
        {"--use-proxy", &use_proxy_, "Dial through the HTTP proxy that https_proxy names"},
        {"--threads", &options_.threads, "Compute threads; 0 is one for each usable core",
         Flag::Range{0, 4096}},
        {"--max-request", &max_request_mebibytes_, "The largest request, in MiB",
         Flag::Range{1, 1 << 20}}};
    const std::vector<Flag> identity = {
        {"--tls-ca", &tls_.ca_file, "The federation's ca.crt"},
        {"--tls-cert", &tls_.certificate_file, "This site's certificate"},
        {"--tls-key", &tls_.key_file, "Its private key"},
        {"--peers", &options_.peers_file,
         "A file with the other sites' certificates, for secure aggregation"}};
    return Joined(
        {own, data_.Flags(), Grouped("Identity", identity), policy_.Flags(), limits_.After({})});
  }

  absl::Status Run() override {
    if (policy_.has_task()) return policy_.RunTask(options_.name);
    if (options_.coordinator.empty()) return InvalidArgument("a site needs --join HOST:PORT");
    MUSTER_RETURN_IF_ERROR(limits_.Apply());
    // The site logs each cause of failure once. gRPC would log every failed handshake.
    setenv("GRPC_VERBOSITY", "NONE", /*replace=*/0);
    ExitOnStopSignal();
    MUSTER_RETURN_IF_ERROR(policy_.ApplyTo(options_));
    options_.tls = TlsIfNamed(tls_);
    options_.max_message_bytes = max_request_mebibytes_ << 20;
    if (use_proxy_) {
      MUSTER_ASSIGN_OR_RETURN(options_.proxy, ProxyOfEnvironment());
    }
    MUSTER_ASSIGN_OR_RETURN(const SiteDataOptions data, data_.Get());
    MUSTER_ASSIGN_OR_RETURN(options_.data, SiteData::Read(data, options_.policy.min_rows));
    DropLogLinesThatWouldBlock();
    MUSTER_ASSIGN_OR_RETURN(const std::unique_ptr<Site> site, Site::Start(std::move(options_)));
    return site->Wait();
  }

 private:
  SiteOptions options_;
  TlsOptions tls_;
  bool use_proxy_ = false;
  int64_t max_request_mebibytes_ = options_.max_message_bytes >> 20;
  SiteDataFlags data_;
  PolicyFlags policy_;
  LimitFlags limits_;
};

}  // namespace

std::unique_ptr<Command> MakeSiteCommand() { return std::make_unique<SiteCommand>(); }

}  // namespace muster::internal
