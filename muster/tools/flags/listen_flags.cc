#include "muster/tools/flags/listen_flags.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "muster/base/scheduler.h"
#include "muster/base/status.h"
#include "muster/tools/flags/flag_values.h"
#include "muster/tools/flags/tls_flags.h"

namespace muster::internal {

std::vector<Flag> ListenFlags::Before(const std::vector<Flag>& flags) {
  const std::vector<Flag> common = {
      {"--port", &port_, "The TCP port, by default 10000; 0 takes any free one", {{0, 65535}}},
      {"--listen", &listen_, "A host or an IP address of this machine, HOST:PORT, or unix:PATH"},
      {"--threads", &threads_, "Compute threads; 0 is one for each usable core", {{0, 4096}}},
      {"--seed", &options_.seed, "Makes random draws repeat from run to run"},
      {"--data-root", &options_.engine.data_root,
       "The folder under which graphs and data references may read files"}};
  const std::vector<Flag> admission = {
      {"--tls-cert", &tls_.certificate_file, "This server's certificate, in a PEM file"},
      {"--tls-key", &tls_.key_file, "Its private key, in a PEM file"},
      {"--tls-client-ca", &tls_.ca_file, "Admit only callers whose certificates this CA signed"},
      {"--insecure", &options_.insecure,
       "Admit anyone who can reach the address, this machine's other users included"}};
  return device_.After(Joined({common, Grouped("TLS", admission), flags}));
}

absl::Status ListenFlags::Apply(int most_threads, std::optional<int> default_port) {
  constexpr int kUsualPort = 10000;
  const std::string& data_root = options_.engine.data_root;
  std::error_code error;
  if (!data_root.empty() && !std::filesystem::is_directory(data_root, error)) {
    return InvalidArgument("the data root ", Quote(data_root), " is not a folder");
  }
  int threads = threads_ > 0 ? threads_ : Scheduler::UsableCores();
  if (most_threads > 0) threads = std::min(threads, most_threads);
  options_.engine.scheduler = std::make_shared<Scheduler>(threads);
  options_.address = Address(port_.value_or(default_port.value_or(kUsualPort)));
  options_.tls = TlsIfNamed(tls_);
  return device_.ApplyTo(options_.engine);
}

std::string ListenFlags::Address(int64_t port) const {
  const bool is_whole = listen_.starts_with("unix:") || std::ranges::count(listen_, ':') == 1 ||
                        listen_.find("]:") != std::string::npos;
  return is_whole ? listen_ : WithPort(listen_, port);
}

}  // namespace muster::internal
