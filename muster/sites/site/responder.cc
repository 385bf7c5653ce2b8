#include "muster/sites/site/responder.h"

#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/executors/data_resolver.h"
#include "muster/executors/support/passes/own_runner.h"
#include "muster/sites/secure/messages.h"
#include "muster/sites/site_records.h"

namespace muster::internal {
namespace {

// Resolves references to this site's data, and no others.
class OwnDataResolver final : public DataResolver {
 public:
  explicit OwnDataResolver(const SiteOptions& options) : name_(options.name), data_(options.data) {}

  bool Holds(const Computation::Data& reference) const override {
    return SiteOfReference(reference) == name_;
  }

  absl::StatusOr<Value> Resolve(const Computation::Data& reference, const std::optional<Type>& type,
                                const CancelToken& cancel) const override {
    if (!Holds(reference)) return NotFound("a site has only its own data");
    return data_->Resolve(reference, type, cancel);
  }

 private:
  const std::string name_;
  const std::shared_ptr<const SiteData> data_;
};

// The value of each sink, or the first failure.
absl::StatusOr<std::vector<Value>> ValuesOf(absl::StatusOr<PassResult> result) {
  MUSTER_RETURN_IF_ERROR(result.status());
  std::vector<Value> values;
  for (SinkResult& sink : result->sinks) {
    MUSTER_ASSIGN_OR_RETURN(values.emplace_back(), std::move(sink.value));
  }
  return values;
}

absl::StatusOr<std::string> StateFolderOf(const SiteOptions& options) {
  if (!options.state_folder.empty()) return options.state_folder;
  MUSTER_ASSIGN_OR_RETURN(const std::string sites, DefaultSitesFolder());
  return Concat(sites, "/", options.name);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Responder>> Responder::Make(const SiteOptions& options) {
  std::unique_ptr<Responder> responder(new Responder);
  responder->data_ = options.data;
  MUSTER_ASSIGN_OR_RETURN(const std::string state_folder, StateFolderOf(options));
  MUSTER_ASSIGN_OR_RETURN(responder->policy_,
                          PolicyEnforcer::Open(options.policy, state_folder, options.data));
  MUSTER_ASSIGN_OR_RETURN(responder->sums_,
                          SiteSums::Make(options.name, options.peers_file, state_folder));
  LogInfo("the policy is ", options.policy, ", and the state folder is ", Quote(state_folder));
  // The engine has no data root, so no graph can open a file.
  MUSTER_ASSIGN_OR_RETURN(
      responder->runner_,
      MakeLocalPassRunner({.threads = options.threads,
                           .data_resolver = std::make_shared<OwnDataResolver>(options)}));
  return responder;
}

absl::StatusOr<SiteDescription> Responder::Introduce(const RequestContext& context) {
  const SiteDescription& description = data_->description();
  const std::string columns = description.columns.ToString();
  MUSTER_RETURN_IF_ERROR(policy_->RecordSending(
      context.coordinator, "",
      Concat("the number of rows, and the names and types of the columns: ", columns),
      std::ssize(columns)));
  return description;
}

absl::StatusOr<Value> Responder::Answer(const SiteRequest& request, const RequestContext& context) {
  if (request.kind == kPassRequest || request.kind == kSecurePassRequest) {
    return AnswerPass(request, context);
  }
  if (SiteSums::Continues(request.kind)) {
    return Audited(request.kind, sums_->Continue(request), context);
  }
  return policy_->Refuse(context.coordinator, "",
                         Concat("a site takes no request of the kind ", Quote(request.kind)));
}

absl::StatusOr<Value> Responder::AnswerPass(const SiteRequest& request,
                                            const RequestContext& context) {
  const auto refuse = [&](const absl::Status& why) {
    return policy_->Refuse(context.coordinator, "", FromAbsl(why.message()));
  };
  const bool secure = request.kind == kSecurePassRequest;
  const absl::StatusOr<Pass> pass = ReadPassRequest(request);
  if (!pass.ok()) return refuse(pass.status());
  const absl::StatusOr<MaskedSinks> masked = MaskedSinks::Of(*pass, secure);
  if (!masked.ok()) return refuse(masked.status());
  MUSTER_ASSIGN_OR_RETURN(ReleasedPass released, RunPass(*pass, secure, masked->flags(), context));
  if (!masked->any()) return Value::Tuple(std::move(released.values));
  summed_digest_ = released.admission.digest;
  const std::string statistic = released.admission.only_statistics ? summed_digest_ : "";
  return Audited("secure-keys",
                 sums_->Begin(*pass, *masked, statistic, std::move(released.values), context.tls),
                 context);
}

absl::StatusOr<Value> Responder::Audited(std::string_view what, absl::StatusOr<Value> message,
                                         const RequestContext& context) {
  if (!message.ok()) {
    return policy_->Refuse(context.coordinator, summed_digest_,
                           FromAbsl(message.status().message()));
  }
  MUSTER_RETURN_IF_ERROR(policy_->RecordSending(context.coordinator, summed_digest_, what,
                                                message->MemorySize(), sums_->sites()));
  return message;
}

void Responder::NoteViolation(const RequestContext& context, const absl::Status& violation) {
  policy_->Refuse(context.coordinator, "", FromAbsl(violation.message())).IgnoreError();
}

absl::StatusOr<Responder::ReleasedPass> Responder::RunPass(Pass pass, bool secure,
                                                           std::vector<bool> masked,
                                                           const RequestContext& context) {
  const auto on_wait = [&](const std::string& digest) {
    LogInfo(
        Quote(context.coordinator),
        " asks for a computation that you have not approved; `muster site --pending` describes ",
        digest);
    context.notify(Concat("for its owner to run: muster site --approve ", digest));
  };
  MUSTER_ASSIGN_OR_RETURN(Admission admission, policy_->Admit({.asker = context.coordinator,
                                                               .secure = secure,
                                                               .masked = std::move(masked),
                                                               .on_wait = on_wait,
                                                               .cancel = context.cancel},
                                                              pass));
  absl::StatusOr<PassResult> result = runner_->Run(std::move(pass), context.cancel).Wait();
  if (context.cancel.cancelled()) {
    MUSTER_RETURN_IF_ERROR(policy_->RecordCancellation(admission));
    return context.cancel.status();
  }
  MUSTER_ASSIGN_OR_RETURN(std::vector<Value> values,
                          policy_->Release(admission, ValuesOf(std::move(result))));
  return ReleasedPass{std::move(admission), std::move(values)};
}

}  // namespace muster::internal
