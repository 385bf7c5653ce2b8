#include "tests/sites/secure/secure_federation.h"

#include "muster/builder/builder.h"
#include "muster/executors/support/passes/own_runner.h"
#include "muster/sites/certificates.h"
#include "muster/sites/coordinator/site_pass.h"

namespace muster::testing {
namespace {

using internal::Pass;
using internal::SiteRequest;

// Keeps the first pass that is planned, and runs none.
struct PassCatcher final : internal::PassRunner {
  Pending<internal::PassResult> Run(Pass planned, const CancelToken& /*cancel*/) override {
    pass = std::move(planned);
    return absl::AbortedError("caught");
  }
  Pending<internal::WorkerInfo> Ask(internal::WorkerQuery /*query*/,
                                    const CancelToken& /*cancel*/) override {
    return absl::AbortedError("no pool");
  }
  void Close() override {}

  Pass pass;
  std::shared_ptr<DirectCaller> caller;
};

// The real cohort, with the federation's hook before each request and its record of each answer.
class WatchedCohort final : public internal::SiteCohort {
 public:
  WatchedCohort(SiteCohort& real, SecureFederation& watcher) : real_(real), watcher_(watcher) {}

  size_t size() const override { return real_.size(); }
  const std::string& name(size_t site) const override { return real_.name(site); }
  void NoteContribution(size_t site) override { real_.NoteContribution(site); }
  absl::Status LeaveOut(size_t site, std::string reason) override {
    return real_.LeaveOut(site, std::move(reason));
  }

  absl::StatusOr<Answers> Ask(absl::FunctionRef<SiteRequest(size_t site)> make,
                              const AskOptions& options) override {
    std::string kind;
    const auto watched = [&](size_t site) {
      SiteRequest request = make(site);
      kind = request.kind;
      if (watcher_.on_request) watcher_.on_request(name(site)[0], request);
      return request;
    };
    MUSTER_ASSIGN_OR_RETURN(Answers answers, real_.Ask(watched, options));
    for (size_t site = 0; site < size(); ++site) {
      if (answers[site]) watcher_.received[kind][name(site)[0]] = *answers[site];
    }
    return answers;
  }

 private:
  SiteCohort& real_;
  SecureFederation& watcher_;
};

}  // namespace

SecureFederation::SecureFederation(int sites, int pinned) {
  const std::string authority = folder_ / "authority";
  Must(MakeAuthority(authority));
  const auto certify = [&](const std::string& name, const SigningOptions& options) {
    const std::string request = Must(RequestCertificate(name, folder_.path())).path;
    return ReadBytes(Must(SignCertificate(authority, request, options)).path);
  };
  certify("coordinator", {.hosts = {"127.0.0.1"}});
  std::string peers;
  for (int i = 0; i < sites; ++i) {
    const std::string certificate = certify(std::string(1, 'a' + i), {});
    if (i < pinned) peers += certificate;
    std::string rows = Concat("x,y\n", (1 << i) - 45, ",1\n");
    for (int row = 1; row < 10; ++row) rows += Concat(row, ",", row % 2, "\n");
    WriteBytes(PathOf('a' + i, ".csv"), rows);
  }
  WriteBytes(folder_ / "peers.pem", peers);
  coordinator_ = std::make_unique<RawCoordinator>(
      CoordinatorOptions{.tls = TlsOptions{folder_ / "coordinator.crt", folder_ / "coordinator.key",
                                           authority + "/ca.crt"},
                         .sites = sites,
                         .min_sites = 1,
                         .patience = absl::ZeroDuration()});
  for (int i = 0; i < sites; ++i) Start('a' + i);
}

std::string SecureFederation::PathOf(char site, std::string_view suffix) const {
  return folder_ / Concat(site, suffix);
}

void SecureFederation::Start(char site) {
  processes_[site] = nullptr;
  processes_[site] = std::make_unique<Process>(std::vector<std::string>{
      MUSTER_PROGRAM, "site", "--join", coordinator_->address(), "--data", PathOf(site, ".csv"),
      "--state", PathOf(site, "-state"), "--approve-all", "--peers", folder_ / "peers.pem",
      "--tls-ca", folder_ / "authority/ca.crt", "--tls-cert", PathOf(site, ".crt"), "--tls-key",
      PathOf(site, ".key")});
}

std::string SecureFederation::AuditLog(char site) const {
  return ReadBytes(PathOf(site, "-state/audit.jsonl"));
}

absl::StatusOr<Value> SecureFederation::Ask(char site, std::string_view kind, Value body) const {
  return coordinator_->Ask(std::string(1, site), {std::string(kind), std::move(body)});
}

absl::StatusOr<Tensor> SecureFederation::Sum(std::string_view cohort, const Tensor& model) {
  const Type rows = Must(Type::Parse("<x=float32[?]>"));
  const Type parameter = Type::Tuple(
      {Type::AtClients(rows), Type::AtServer(Type::Tensor(model.dtype(), model.shape()))});
  const Computation round = Must(Build(parameter, [](const Expr& data, const Expr& weights) {
    const Expr members = FederatedZip(Tuple({data, FederatedBroadcast(weights)}));
    return FederatedSum(FederatedMap(members, [](const Expr& own, const Expr& sent) {
      return Cast(muster::Sum(own["x"]), sent.dtype()) * sent;
    }));
  }));
  std::vector<std::string> names;
  std::vector<Value> references;
  for (const char site : cohort)
    references.push_back(SiteReference(names.emplace_back(1, site), rows));

  const auto catcher = std::make_shared<PassCatcher>();
  const Context planner(Must(internal::MakeFactoryWithRunner({}, [&](auto caller) {
    catcher->caller = std::move(caller);
    return catcher;
  })));
  const Value argument = Value::Tuple({Value::AtClients(references), Value::AtServer(model)});
  CHECK_ERROR(planner.Invoke(round, argument), kAborted, "caught");

  received.clear();
  internal::RosterCohort real = coordinator_->Cohort(names);
  WatchedCohort watched(real, *this);
  MUSTER_ASSIGN_OR_RETURN(const auto results,
                          internal::RunPassAtSites(catcher->pass, watched, {.secure = true},
                                                   *catcher->caller, Patiently()));
  took_part = real.participation().took_part;
  return Must(results.at(0).value).tensor();
}

}  // namespace muster::testing
