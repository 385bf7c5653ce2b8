#include "muster/sites/site/responder.h"

#include <utility>

#include "muster/base/status.h"
#include "muster/executors/data_resolver.h"
#include "muster/executors/support/passes/own_runner.h"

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

}  // namespace

absl::StatusOr<std::unique_ptr<Responder>> Responder::Make(const SiteOptions& options) {
  std::unique_ptr<Responder> responder(new Responder);
  responder->data_ = options.data;
  // The engine has no data root, so no graph can open a file.
  MUSTER_ASSIGN_OR_RETURN(
      responder->runner_,
      MakeLocalPassRunner({.threads = options.threads,
                           .data_resolver = std::make_shared<OwnDataResolver>(options)}));
  return responder;
}

absl::StatusOr<SiteDescription> Responder::Introduce(const RequestContext& /*context*/) {
  return data_->description();
}

absl::StatusOr<Value> Responder::Answer(const SiteRequest& request, const RequestContext& context) {
  if (request.kind != kPassRequest) {
    return Unimplemented("a site takes no request of the kind ", Quote(request.kind));
  }
  MUSTER_ASSIGN_OR_RETURN(Pass pass, ReadPassRequest(request));
  MUSTER_ASSIGN_OR_RETURN(std::vector<Value> values, RunPass(std::move(pass), context));
  return Value::Tuple(std::move(values));
}

absl::StatusOr<std::vector<Value>> Responder::RunPass(Pass pass, const RequestContext& context) {
  MUSTER_ASSIGN_OR_RETURN(PassResult result, runner_->Run(std::move(pass), context.cancel).Wait());
  std::vector<Value> values;
  for (SinkResult& sink : result.sinks) {
    MUSTER_ASSIGN_OR_RETURN(values.emplace_back(), std::move(sink.value));
  }
  return values;
}

}  // namespace muster::internal
