#include "muster/sites/site_training.h"

#include <algorithm>
#include <set>

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/data/support/unlabelled_table.h"
#include "muster/learning/support/outputs.h"
#include "muster/learning/support/training_on_sites.h"
#include "muster/sites/agreement/encoding.h"
#include "muster/sites/data/rows.h"
#include "muster/sites/noise_at_sites.h"

namespace muster {
namespace {

using internal::DataRequest;
using internal::NamedSite;
using Form = BatchOptions::Form;

constexpr double kUsualTestShare = 0.2;

// SiteClients::agreement is <sites=<NAME=<rows,columns>,...>,summary>. A column is stored as a
// tensor without rows.
Value StoreSites(std::span<const NamedSite> sites) {
  std::vector<Value> stored;
  std::vector<std::string> names;
  for (const NamedSite& site : sites) {
    std::vector<Value> columns;
    for (const Type& type : site.data.columns.elements()) {
      columns.push_back(
          type.is_tuple()
              ? Value()
              : *Tensor::Allocate(type.dtype(), type.shape().sizes().AxesFrom(1).WithLeading(0)));
    }
    stored.push_back(Value::Tuple(
        {site.data.rows, Value::Tuple(std::move(columns), site.data.columns.names())}));
    names.push_back(site.name);
  }
  return Value::Tuple(std::move(stored), std::move(names));
}

std::optional<SiteDescription> RestoreSite(const Value& stored) {
  if (!stored.is_tuple() || stored.elements().size() != 2 || !stored[1].is_tuple() ||
      !stored[0].CheckType(Type::Tensor(DType::kInt64)).ok()) {
    return std::nullopt;
  }
  std::vector<Type> types;
  for (const Value& column : stored[1].elements()) {
    const bool is_offered = column.is_tensor() && column.tensor().rank() > 0;
    types.push_back(is_offered ? Type::Tensor(column.tensor().dtype(),
                                              column.tensor().shape().AxesFrom(1).WithLeading(-1))
                               : Type());
  }
  return SiteDescription{Type::Tuple(std::move(types), stored[1].names()),
                         stored[0].tensor().scalar<int64_t>()};
}

struct Agreement {
  std::vector<NamedSite> sites;
  Value summary;
};

// Empty unless the folder has a checkpoint of a run on sites. The trainer reports any damage.
Agreement SavedAgreement(const std::string& folder) {
  const Value saved = folder.empty() ? Value() : internal::AttachmentInCheckpoints(folder);
  if (!saved.is_tuple() || !saved.Find("sites") || !saved.Find("summary") || !saved[0].is_tuple()) {
    return {};
  }
  Agreement agreement{.summary = *saved.Find("summary")};
  for (size_t i = 0; i < saved[0].elements().size(); ++i) {
    const std::optional<SiteDescription> data = RestoreSite(saved[0][i]);
    if (!data) return {};
    agreement.sites.push_back({std::string(saved[0].names()[i]), *data});
  }
  return agreement;
}

// A site that has not come back yet keeps its place in the run.
absl::Status CheckSameSites(std::span<const NamedSite> joined, std::span<const NamedSite> saved,
                            const std::string& folder) {
  for (const NamedSite& site : joined) {
    const auto then = std::ranges::find(saved, site.name, &NamedSite::name);
    const bool is_new = then == saved.end();
    if (!is_new && then->data.rows == site.data.rows && then->data.columns == site.data.columns) {
      continue;
    }
    return FailedPrecondition("cannot resume from the checkpoint in ", Quote(folder), ": the site ",
                              Quote(site.name),
                              is_new ? " had no part in it" : " had other rows or columns then");
  }
  return absl::OkStatus();
}

absl::Status CheckOptions(const BatchOptions& options) {
  const TableOptions& table = options.table;
  if (const double share = table.test_share.value_or(0); !(share >= 0 && share < 1)) {
    return InvalidArgument("the test share must be at least 0 and below 1, not ", share);
  }
  if (table.encoding || table.header_row || table.last_row || table.decimal_mark ||
      table.match_case || table.merge_spellings || !table.not_missing.empty() ||
      !table.number_columns.empty()) {
    return InvalidArgument(
        "each site says how its own file is written, so give --encoding, --header-row, --last-row, "
        "--decimal-mark, --match-case, --merge-spellings, --not-missing and --number-columns to "
        "`muster site`");
  }
  const std::set<std::string> classes(options.classes.begin(), options.classes.end());
  if (classes.size() == 1 || classes.size() != options.classes.size()) {
    return InvalidArgument("--classes must list two or more classes, each once");
  }
  const auto has_rows = [](const Type& leaf) {
    return leaf.is_tensor() && !leaf.shape().sizes().empty();
  };
  if (options.form == Form::kOfModel &&
      (options.batch.Leaves().empty() || !std::ranges::all_of(options.batch.Leaves(), has_rows))) {
    return InvalidArgument("a batch must be tensors with a row for each example, not ",
                           options.batch);
  }
  return absl::OkStatus();
}

absl::StatusOr<Type> WantedBatch(const internal::SharedColumns& shared,
                                 const BatchOptions& options) {
  if (options.form == Form::kOfModel) return options.batch;
  if (options.form == Form::kAsStored) return internal::UsualBatch(shared, options.table);
  const bool is_regression = options.table.labels == TableOptions::Labels::kNumbers;
  return Type::Tuple({Type::Tensor(DType::kFloat32, {-1, -1}),
                      Type::Tensor(is_regression ? DType::kFloat32 : DType::kInt32, {-1})});
}

// The type with these in the places of its leaves.
Type WithLeaves(const Type& type, std::span<const Type>& leaves) {
  if (!type.is_tuple()) return std::exchange(leaves, leaves.subspan(1)).front();
  std::vector<Type> elements;
  for (const Type& element : type.elements()) elements.push_back(WithLeaves(element, leaves));
  return Type::Tuple(std::move(elements), type.names());
}

SiteClients::Refer Referring(DataRequest request, DataRequest::Kind kind) {
  request.kind = kind;
  return [request = std::move(request)](const std::string& site, int64_t batch_size) {
    DataRequest batched = request;
    batched.batch_size = batch_size;
    return internal::ReferenceTo(site, EncodeRequest(batched));
  };
}

std::vector<int64_t> CountPasses(const Coordinator& coordinator,
                                 const std::vector<SiteClients::Site>& sites) {
  const std::vector<SiteInfo> known = coordinator.sites();
  std::vector<int64_t> passes;
  for (const SiteClients::Site& site : sites) {
    const auto found = std::ranges::find(known, site.name, &SiteInfo::name);
    passes.push_back(found == known.end() ? 0 : found->passes_taken);
  }
  return passes;
}

void LogAgreement(const SiteClients& clients, const internal::SharedColumns& shared) {
  std::vector<std::string> sites;
  for (const SiteClients::Site& site : clients.sites) {
    sites.push_back(Concat(site.rows, " at ", Quote(site.name)));
  }
  internal::LogInfo("the sites make batches of ", clients.batch,
                    clients.classes > 0 ? Concat(", with ", clients.classes, " classes") : "",
                    "; their rows are ", Join(sites, ", "));
  if (shared.most_share_order) return;
  internal::LogInfo(
      "the sites order their columns differently, and the model gets its features as ",
      clients.encoding.Find("features")->ToString());
}

template <typename AnyModel>
absl::StatusOr<RoundReport> TrainAny(const AnyModel& model, const TrainingOptions& options,
                                     Coordinator& coordinator,
                                     const std::function<void(const RoundReport&)>& on_round) {
  const CancelSource interruption(options.cancel);
  const CancelRegistration on_stop = options.stop.OnCancel(
      [interruption, stop = options.stop] { interruption.Cancel(stop.status()); });
  const auto agree = [&](const Type* batch) {
    return AgreeOnBatches(coordinator, {.form = batch ? Form::kOfModel : Form::kClassifier,
                                        .batch = batch ? *batch : Type(),
                                        .table = options.population.table,
                                        .images = options.population.images,
                                        .classes = options.classes,
                                        .checkpoint = options.checkpoint,
                                        .cancel = interruption.token()});
  };
  return internal::TrainOnSites(model, options, agree, on_round);
}

}  // namespace

absl::StatusOr<RoundReport> Train(const Classifier& classifier, const TrainingOptions& options,
                                  Coordinator& coordinator,
                                  const std::function<void(const RoundReport&)>& on_round) {
  return TrainAny(classifier, options, coordinator, on_round);
}

absl::StatusOr<RoundReport> Train(const Model& model, const TrainingOptions& options,
                                  Coordinator& coordinator,
                                  const std::function<void(const RoundReport&)>& on_round) {
  return TrainAny(model, options, coordinator, on_round);
}

absl::StatusOr<SiteClients> AgreeOnBatches(Coordinator& coordinator, const BatchOptions& options) {
  MUSTER_RETURN_IF_ERROR(CheckOptions(options));
  MUSTER_ASSIGN_OR_RETURN(std::vector<NamedSite> sites,
                          internal::WaitForTables(coordinator, options.cancel));
  const Agreement saved = SavedAgreement(options.checkpoint);
  if (!saved.sites.empty()) {
    MUSTER_RETURN_IF_ERROR(CheckSameSites(sites, saved.sites, options.checkpoint));
    sites = saved.sites;
  }
  MUSTER_ASSIGN_OR_RETURN(const internal::SharedColumns shared, MatchColumns(sites, options.table));
  MUSTER_ASSIGN_OR_RETURN(const Type wanted, WantedBatch(shared, options));
  MUSTER_ASSIGN_OR_RETURN(const auto plans, PlanBatch(wanted, shared, options.table));
  internal::SitePoll poll(coordinator, sites, options.cancel);
  MUSTER_ASSIGN_OR_RETURN(const internal::AgreedEncoding agreed,
                          AgreeOnEncoding(poll, plans, options, saved.summary));

  // A site would clip a test's sums and add noise to them, which would leave nothing to read.
  const bool has_noise = std::ranges::any_of(coordinator.sites(), &SiteInfo::adds_noise);
  if (has_noise) internal::LogInfo("a site adds noise, so the sites report no loss and no test");
  const bool tests = options.tests && !has_noise;
  std::span<const Type> leaves = agreed.tensors;
  const DataRequest request{
      .columns = agreed.columns,
      .test_share = tests ? options.table.test_share.value_or(kUsualTestShare) : 0,
      .shuffled = options.shuffled,
      .missing = options.table.missing};
  SiteClients clients{
      .factory = coordinator.factory(),
      .batch = options.form == Form::kClassifier ? Type::Tuple(agreed.tensors, {"x", "y"})
                                                 : WithLeaves(wanted, leaves),
      .classes = agreed.classes,
      .encoding = agreed.encoding,
      .train = Referring(request, DataRequest::Kind::kTrainingRows),
      .test = tests ? Referring(request, DataRequest::Kind::kTestRows) : nullptr,
      .privacy = has_noise ? MakeNoiseAtSites() : nullptr,
      .agreement = Value::Tuple({StoreSites(sites), agreed.record}, {"sites", "summary"})};
  for (const NamedSite& site : sites) clients.sites.push_back({site.name, site.data.rows});
  clients.count_passes = std::bind_front(CountPasses, std::cref(coordinator), clients.sites);
  LogAgreement(clients, shared);
  return clients;
}

absl::StatusOr<Value> ColumnsAtSites(Coordinator& coordinator, const Type& member,
                                     const std::vector<std::string>& columns, bool drop_missing,
                                     const CancelToken& cancel) {
  DataRequest request = internal::RequestForType(member, columns);
  if (drop_missing) request.missing = TableOptions::Missing::kDrop;
  MUSTER_ASSIGN_OR_RETURN(const std::vector<NamedSite> sites,
                          internal::WaitForTables(coordinator, cancel));
  return internal::SitePoll(coordinator, sites, cancel).Refer(request, member);
}

}  // namespace muster
