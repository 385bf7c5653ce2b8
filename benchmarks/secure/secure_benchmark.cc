// usage: secure_benchmark SITES TENSORS ELEMENTS ROUNDS
//
// Prints the CPU seconds of one site's process in a round, first without secure aggregation and
// then with it. A round sends a model to real sites over TLS, scales it there, and sums the
// results. benchmarks/secure_aggregation.py sets them beside Flower's.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <random>

#include "../remote/processes.h"
#include "muster/base/status.h"
#include "muster/base/support/files/file_system.h"
#include "muster/builder/builder.h"
#include "muster/executors/context.h"
#include "muster/sites/certificates.h"
#include "muster/sites/coordinator.h"
#include "muster/sites/site.h"
#include "muster/sites/site_value.h"

namespace muster::benchmarks {
namespace {

struct Workload {
  int sites;
  int tensors;
  int elements;
  int rounds;
};

TlsOptions TlsOf(const std::string& folder, const std::string& name) {
  return {Concat(folder, "/", name, ".crt"), Concat(folder, "/", name, ".key"),
          folder + "/ca/ca.crt"};
}

absl::Status MakeCertificates(const std::string& folder, int sites) {
  MUSTER_RETURN_IF_ERROR(MakeAuthority(folder + "/ca").status());
  const auto certify = [&](const std::string& name,
                           const SigningOptions& options) -> absl::StatusOr<std::string> {
    MUSTER_ASSIGN_OR_RETURN(const CertificateFile request, RequestCertificate(name, folder));
    MUSTER_ASSIGN_OR_RETURN(const CertificateFile signed_file,
                            SignCertificate(folder + "/ca", request.path, options));
    return internal::ReadWholeFile(signed_file.path);
  };
  MUSTER_RETURN_IF_ERROR(certify("coordinator", {.hosts = {"127.0.0.1"}}).status());
  std::string peers;
  for (int site = 0; site < sites; ++site) {
    MUSTER_ASSIGN_OR_RETURN(const std::string certificate, certify(Concat("site", site), {}));
    peers += certificate;
  }
  return internal::WriteWholeFile(folder + "/peers.pem", {peers}, internal::Durability::kCached);
}

// The sites are forked before the coordinator exists, and learn its address from a file.
absl::Status RunSite(const std::string& folder, int site) {
  const std::string address_file = folder + "/address";
  while (!std::filesystem::exists(address_file)) absl::SleepFor(absl::Milliseconds(20));
  const std::string name = Concat("site", site);
  SiteOptions options{.name = name};
  MUSTER_ASSIGN_OR_RETURN(options.coordinator, internal::ReadWholeFile(address_file));
  MUSTER_ASSIGN_OR_RETURN(options.data, MakeSiteData(100.0F + site, /*rows=*/100));
  options.tls = TlsOf(folder, name);
  options.peers_file = folder + "/peers.pem";
  options.state_folder = Concat(folder, "/", name);
  options.policy.approve_all = true;
  MUSTER_ASSIGN_OR_RETURN(const std::unique_ptr<Site> running, Site::Start(options));
  return running->Wait();
}

double CpuSeconds(pid_t process) {
  clockid_t clock = 0;
  timespec time{};
  if (clock_getcpuclockid(process, &clock) != 0 || clock_gettime(clock, &time) != 0) {
    StopProgram("a site has ended");
  }
  return absl::ToDoubleSeconds(absl::DurationFromTimespec(time));
}

Value RandomModel(const Workload& work) {
  std::mt19937 random(0);
  std::normal_distribution<float> normal;
  std::vector<Value> tensors;
  for (std::vector<float> values(work.elements); std::ssize(tensors) < work.tensors;) {
    std::ranges::generate(values, [&] { return normal(random); });
    tensors.emplace_back(Tensor::Vector<float>(values));
  }
  return Value::Tuple(std::move(tensors));
}

// The median over all sites and rounds. A first round, which plans the graphs, does not count.
absl::StatusOr<double> TimeRounds(Coordinator& coordinator, const Workload& work,
                                  const std::vector<pid_t>& sites) {
  const Type float32 = Type::Tensor(DType::kFloat32);
  const Value model = Value::AtServer(RandomModel(work));
  MUSTER_ASSIGN_OR_RETURN(const Type model_type, model.GetType());
  const auto write_round = [](const Expr& data, const Expr& weights) {
    const Expr members = FederatedZip(Tuple({data, FederatedBroadcast(weights)}));
    return FederatedSum(FederatedMap(members, [](const Expr& own, const Expr& sent) {
      return MapLeaves(sent, [&](const Expr& tensor) { return tensor * own; });
    }));
  };
  MUSTER_ASSIGN_OR_RETURN(const Computation round,
                          Build(Type::Tuple({Type::AtClients(float32), model_type}), write_round));
  MUSTER_RETURN_IF_ERROR(coordinator.WaitForSites(CancelToken::After(absl::Minutes(2))).status());
  const Context context(coordinator.factory());
  std::vector<double> seconds;
  for (int number = 0; number <= work.rounds; ++number) {
    std::vector<double> before;
    for (const pid_t site : sites) before.push_back(CpuSeconds(site));
    MUSTER_RETURN_IF_ERROR(
        context.Invoke(round, Value::Tuple({coordinator.data(float32), model})).status());
    for (size_t i = 0; number > 0 && i < sites.size(); ++i) {
      seconds.push_back(CpuSeconds(sites[i]) - before[i]);
    }
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

absl::Status Run(const std::string& folder, const Workload& work) {
  MUSTER_RETURN_IF_ERROR(MakeCertificates(folder, work.sites));
  std::vector<pid_t> sites;
  for (int site = 0; site < work.sites; ++site) {
    sites.push_back(Spawn([&](Report& report) {
                      report.Announce("");
                      StopProgram(RunSite(folder, site).ToString());
                    }).pid);
  }
  CoordinatorOptions options{
      .tls = TlsOf(folder, "coordinator"), .sites = work.sites, .min_sites = work.sites};
  for (const bool secure : {false, true}) {
    options.secure = secure;
    MUSTER_ASSIGN_OR_RETURN(const auto coordinator, Coordinator::Start(options));
    options.address = coordinator->address();
    MUSTER_RETURN_IF_ERROR(internal::WriteWholeFile(folder + "/address", {options.address},
                                                    internal::Durability::kCached));
    MUSTER_ASSIGN_OR_RETURN(const double seconds, TimeRounds(*coordinator, work, sites));
    std::printf("%.4f\n", seconds);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace muster::benchmarks

int main(int argc, char** argv) {
  std::string folder = std::filesystem::temp_directory_path() / "muster-secure-XXXXXX";
  if (argc != 5 || mkdtemp(folder.data()) == nullptr) {
    std::fputs("usage: secure_benchmark SITES TENSORS ELEMENTS ROUNDS\n", stderr);
    return 2;
  }
  const absl::Status status =
      muster::benchmarks::Run(folder, {std::atoi(argv[1]), std::atoi(argv[2]), std::atoi(argv[3]),
                                       std::max(std::atoi(argv[4]), 1)});
  std::filesystem::remove_all(folder);
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
