#include "muster/sites/policy/enforcer.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/executors/support/passes/sink_checks.h"
#include "muster/sites/policy/description.h"
#include "muster/sites/policy/tensors.h"

namespace muster::internal {
namespace {

using State = ApprovalRequest::State;

// The owner's command is another process, which tells the site through a file.
constexpr absl::Duration kApprovalPollPeriod = absl::Milliseconds(50);

constexpr size_t kMostLoggedTypes = 1000;

// A fault of the site's own has its paths in it, so the driver learns only that there was one.
absl::Status OwnFault(const absl::Status& status) {
  if (status.ok()) return status;
  Log(LogLevel::kError, FromAbsl(status.message()));
  return FailedPrecondition("the site cannot keep its records, and sends nothing until it can");
}

Admission Prepare(const PolicyEnforcer::Request& request, const Pass& pass,
                  const PassReview& review, const SitePolicy& policy) {
  Admission admission{.asker = request.asker,
                      .digest = review.digest,
                      .only_statistics = review.only_statistics,
                      .secure = request.secure,
                      .masks_all_sums = true,
                      .adds_noise = policy.noise && review.reads_rows()};
  for (size_t i = 0; i < pass.sinks.size(); ++i) {
    const Sink& sink = pass.sinks[i];
    admission.folds.push_back(sink.folds());
    admission.zeros.push_back(sink.folds() ? sink.zero() : Value());
    admission.gives_names |= !sink.folds();
    admission.masks_all_sums &= !sink.folds() || (i < request.masked.size() && request.masked[i]);
  }
  return admission;
}

// A remembered member would let a later pass read it without referring to the data. The sizes of
// members and the digests of inputs depend on the rows.
void TurnOffExtras(Pass& pass) {
  for (ClientStep& step : pass.steps) step.cache_id = {};
  pass.delegation = {};
}

bool HaveSameLayout(const Value& a, const Value& b) {
  if (a.is_tensor() && b.is_tensor()) {
    return a.tensor().dtype() == b.tensor().dtype() && a.tensor().shape() == b.tensor().shape();
  }
  return a.is_tuple() && b.is_tuple() &&
         std::ranges::equal(a.elements(), b.elements(), HaveSameLayout);
}

// The digest covers the zeros. A result that has grown beyond them, as a sum can by broadcasting,
// would tell something by its shape, and have room that the owner never saw.
absl::Status CheckLayout(const Admission& admission, const std::vector<Value>& results) {
  for (size_t i = 0; i < results.size(); ++i) {
    if (admission.folds[i] && !HaveSameLayout(results[i], admission.zeros[i])) {
      return InvalidArgument("an aggregate does not have the dtypes and shapes of its zero");
    }
  }
  return absl::OkStatus();
}

// The result under the zero's names, since a function could choose its own by the data.
Value WithNamesOf(const Value& zero, Value result) {
  if (!result.is_tuple()) return result;
  std::vector<Value> elements = std::move(result).TakeParts();
  for (size_t i = 0; i < elements.size(); ++i) {
    elements[i] = WithNamesOf(zero[i], std::move(elements[i]));
  }
  return Value::Tuple(std::move(elements), zero.names());
}

}  // namespace

PolicyEnforcer::PolicyEnforcer(SitePolicy policy, std::string state_folder,
                               std::shared_ptr<const SiteData> data, FolderLock lock)
    : policy_(std::move(policy)),
      state_folder_(std::move(state_folder)),
      data_(std::move(data)),
      lock_(std::move(lock)),
      log_(state_folder_),
      requests_(state_folder_) {}

absl::StatusOr<std::unique_ptr<PolicyEnforcer>> PolicyEnforcer::Open(
    SitePolicy policy, std::string state_folder, std::shared_ptr<const SiteData> data) {
  MUSTER_RETURN_IF_ERROR(policy.Validate());
  const bool is_new = access(state_folder.c_str(), F_OK) != 0;
  MUSTER_RETURN_IF_ERROR(MakeFolder(state_folder));
  // Whoever can write there can approve anything.
  if (is_new) chmod(state_folder.c_str(), S_IRWXU);
  MUSTER_ASSIGN_OR_RETURN(
      FolderLock lock, LockFolder(state_folder, "another site is running with the state folder"));
  std::unique_ptr<PolicyEnforcer> enforcer(new PolicyEnforcer(
      std::move(policy), std::move(state_folder), std::move(data), std::move(lock)));
  MUSTER_RETURN_IF_ERROR(enforcer->requests_.Create());

  AuditEntry entry{.decision = "started", .reason = enforcer->policy_.ToString()};
  if (const std::optional<SiteNoise>& noise = enforcer->policy_.noise) {
    MUSTER_ASSIGN_OR_RETURN(enforcer->ledger_,
                            PrivacyLedger::Open(enforcer->state_folder_, *noise));
    entry.epsilon = enforcer->ledger_->epsilon();
    LogInfo("epsilon ", *entry.epsilon, " of the budget of ", noise->epsilon, " is spent");
  }
  MUSTER_RETURN_IF_ERROR(enforcer->log_.Append(entry));
  return enforcer;
}

absl::StatusOr<Admission> PolicyEnforcer::Admit(const Request& request, Pass& pass) {
  const auto refuse = [&](std::string_view digest, const absl::Status& reason) {
    return Refuse(request.asker, digest, FromAbsl(reason.message()));
  };
  const absl::StatusOr<PassReview> review = ReviewPass(pass, request.secure, *data_);
  if (!review.ok()) return refuse("", review.status());
  Admission admission = Prepare(request, pass, *review, policy_);
  // The owner is not asked about a pass that would be refused anyway.
  if (const absl::Status met = CheckDemands(pass, *review, admission); !met.ok()) {
    const absl::Status refusal = refuse(admission.digest, met);
    // A trainer ends its run with the model that it has, if the code says that a budget is spent.
    const bool is_spent = absl::IsResourceExhausted(met) && absl::IsPermissionDenied(refusal);
    return is_spent ? absl::ResourceExhaustedError(refusal.message()) : refusal;
  }
  MUSTER_ASSIGN_OR_RETURN(std::string approver, ObtainApproval(request, *review, admission));
  // Whether this fails depends on the rows, so it comes after the approval.
  const absl::StatusOr<int64_t> rows = CountRows(*review);
  // A refusal that follows from the rows' values would be an exact answer to the driver's question.
  // So under noise such a pass is admitted. It fails when it reads them, and gives noise.
  if (!rows.ok() && (!admission.adds_noise || absl::IsInvalidArgument(rows.status()))) {
    return refuse(admission.digest, rows.status());
  }
  admission.rows = rows.value_or(0);
  TurnOffExtras(pass);
  MUSTER_RETURN_IF_ERROR(Record({.decision = "admitted",
                                 .asker = admission.asker,
                                 .digest = admission.digest,
                                 .reason = std::move(approver),
                                 .rows = admission.rows}));
  return admission;
}

absl::Status PolicyEnforcer::CheckDemands(const Pass& pass, const PassReview& review,
                                          const Admission& admission) const {
  // Names cannot be masked, so a driver that wants them must at least be in a secure run.
  const bool is_secure = admission.masks_all_sums && (admission.secure || !admission.gives_names);
  if (!is_secure && (policy_.secure_aggregation || admission.secure)) {
    return InvalidArgument("the site's policy demands secure aggregation (--secure)");
  }
  if (!policy_.noise) return absl::OkStatus();
  if (review.reads_statistics() && !policy_.noise->exact_statistics) {
    return InvalidArgument(
        "the site adds noise, and its policy does not allow exact statistics (exact_statistics)");
  }
  if (!admission.adds_noise) return absl::OkStatus();
  if (std::ranges::any_of(pass.sinks, IsSecureSum)) {
    return InvalidArgument("the site adds noise, which TFF's secure sums cannot carry");
  }
  if (!ledger_->exhausted()) return absl::OkStatus();
  return ResourceExhausted("the site's privacy budget of epsilon ", policy_.noise->epsilon,
                           " is spent");
}

absl::StatusOr<int64_t> PolicyEnforcer::CountRows(const PassReview& review) const {
  int64_t most = 0;
  absl::Status failure;
  for (const PassReview::Reference& reference : review.references) {
    const absl::StatusOr<int64_t> counted =
        data_->CountRows(*reference.data.As<Computation::Data>(), reference.data.type());
    // This error comes first, or its absence would tell of a failure that noise must hide.
    if (absl::IsInvalidArgument(counted.status())) return counted;
    failure.Update(counted.status());
    const int64_t rows = counted.value_or(0);
    // Each must have enough, because a function can ignore the others. No rows reveal nothing.
    if (rows != 0 && rows < policy_.min_rows) {
      return InvalidArgument("it reads fewer than ", policy_.min_rows, " rows");
    }
    most = std::max(most, rows);
  }
  MUSTER_RETURN_IF_ERROR(failure);
  return most;
}

absl::StatusOr<std::optional<State>> PolicyEnforcer::StateOf(const std::string& digest) const {
  const absl::StatusOr<std::optional<ApprovalRequest>> request = requests_.Find(digest);
  if (!request.ok()) return OwnFault(request.status());
  return *request ? std::optional((*request)->state) : std::nullopt;
}

absl::StatusOr<std::string> PolicyEnforcer::ObtainApproval(const Request& request,
                                                           const PassReview& review,
                                                           const Admission& admission) {
  const std::string& digest = review.digest;
  MUSTER_ASSIGN_OR_RETURN(std::optional<State> state, StateOf(digest));
  if (state != State::kDenied) {
    if (policy_.approved.contains(digest)) return "the policy lists it";
    if (policy_.approve_all) return "the site approves all";
  }
  if (!state) {
    state = State::kPending;
    MUSTER_RETURN_IF_ERROR(OwnFault(requests_.Add(
        {.digest = digest,
         .asker = request.asker,
         .time = UtcNow(),
         .description = DescribePass(review, admission, policy_, data_->description().rows)})));
  }
  if (state == State::kPending && request.on_wait) {
    MUSTER_RETURN_IF_ERROR(
        Record({.decision = "pending", .asker = request.asker, .digest = digest}));
    request.on_wait(digest);
    while (state == State::kPending && !request.cancel.cancelled()) {
      absl::SleepFor(kApprovalPollPeriod);
      MUSTER_ASSIGN_OR_RETURN(state, StateOf(digest));
    }
  }
  if (state == State::kApproved) return "the owner has approved it";
  return Refuse(request.asker, digest,
                Concat("the site's owner has ",
                       state == State::kDenied ? "denied " : "not approved ", digest));
}

absl::StatusOr<std::vector<Value>> PolicyEnforcer::Release(
    const Admission& admission, absl::StatusOr<std::vector<Value>> results) {
  const absl::Status failure = results.ok() ? CheckLayout(admission, *results) : results.status();
  AuditEntry entry{.decision = "sent", .asker = admission.asker, .digest = admission.digest};
  std::vector<std::string_view> treatments;
  if (!failure.ok()) {
    LogWarning("the computation ", admission.digest, " failed: ", failure.message());
    if (!admission.adds_noise) return ReportFailure(admission, failure);
    // Whether a computation fails can depend on one row, so the noise must cover that too.
    results = admission.zeros;
    treatments.emplace_back("in place of a failure");
  }
  for (size_t i = 0; i < results->size(); ++i) {
    Value& result = (*results)[i];
    if (admission.folds[i]) result = WithNamesOf(admission.zeros[i], std::move(result));
  }
  Value leaving = Value::Tuple(*std::move(results));
  if (admission.adds_noise) {
    MUSTER_RETURN_IF_ERROR(OwnFault(ledger_->Charge()));
    absl::StatusOr<Value> noisy = ClipAndAddNoise(*policy_.noise, leaving);
    MUSTER_RETURN_IF_ERROR(OwnFault(noisy.status()));
    leaving = *std::move(noisy);
    treatments.emplace_back("clipped and with noise");
    entry.epsilon = ledger_->epsilon();
  }
  const bool has_sums = std::ranges::count(admission.folds, true) > 0;
  if (has_sums && admission.masks_all_sums) treatments.emplace_back("to be masked");

  const std::vector<Tensor> tensors = TensorsIn(leaving);
  entry.reason = Join(treatments, ", ");
  entry.sent = ListTypes(tensors, kMostLoggedTypes);
  entry.bytes = CountBytes(tensors);
  MUSTER_RETURN_IF_ERROR(Record(entry));
  return std::move(leaving).TakeParts();
}

absl::Status PolicyEnforcer::ReportFailure(const Admission& admission,
                                           const absl::Status& failure) {
  AuditEntry entry{.decision = "failed",
                   .asker = admission.asker,
                   .digest = admission.digest,
                   .reason = "the error's text is withheld"};
  if (policy_.error_details) {
    entry.reason = "the policy lets the error's text leave";
    entry.sent = "an error's text";
    entry.bytes = std::ssize(failure.message());
  }
  MUSTER_RETURN_IF_ERROR(Record(entry));
  if (policy_.error_details) return failure;
  // The code is withheld too, since a computation could choose it by the data.
  return FailedPrecondition(
      "the computation failed at the site; its error may hold data, so only the site's log has it");
}

absl::Status PolicyEnforcer::Refuse(std::string_view asker, std::string_view digest,
                                    std::string_view reason) {
  LogWarning("refused a request of ", Quote(asker), ": ", reason);
  MUSTER_RETURN_IF_ERROR(Record({.decision = "refused",
                                 .asker = std::string(asker),
                                 .digest = std::string(digest),
                                 .reason = std::string(reason)}));
  return Error(absl::StatusCode::kPermissionDenied, "the site refuses the request: ", reason);
}

absl::Status PolicyEnforcer::RecordSending(std::string_view asker, std::string_view digest,
                                           std::string_view what, int64_t bytes,
                                           const std::vector<std::string>& sites) {
  return Record({.decision = "sent",
                 .asker = std::string(asker),
                 .digest = std::string(digest),
                 .sent = std::string(what),
                 .bytes = bytes,
                 .sites = sites});
}

absl::Status PolicyEnforcer::RecordCancellation(const Admission& admission) {
  return Record({.decision = "cancelled", .asker = admission.asker, .digest = admission.digest});
}

absl::Status PolicyEnforcer::Record(const AuditEntry& entry) const {
  return OwnFault(log_.Append(entry));
}

}  // namespace muster::internal
