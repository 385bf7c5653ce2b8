#include "muster/sites/agreement/summary.h"

#include <algorithm>

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/builder/build.h"
#include "muster/builder/federated.h"
#include "muster/data/support/unlabelled_table.h"
#include "muster/executors/context.h"

namespace muster::internal {
namespace {

DataRequest RequestFor(DataRequest::Kind kind, std::span<const SharedColumn* const> columns) {
  DataRequest request{.kind = kind};
  for (const SharedColumn* column : columns) request.columns.push_back({column->name});
  return request;
}

// `answers` has the names of each column at each site.
absl::StatusOr<Categories> JoinNames(const Value& answers, size_t position,
                                     const std::string& column, std::span<const NamedSite> sites) {
  Categories categories;
  for (size_t site = 0; site < sites.size(); ++site) {
    const std::span<const std::string> given =
        answers[site][position].tensor().values<std::string>();
    std::vector<std::string> own(given.begin(), given.end());
    if (std::erase(own, "") > 0) categories.has_rare = true;
    const std::vector<int32_t> known = MatchCategories(own, categories.names);
    // One site may have "m" and "f", and the others "male" and "female".
    if (own.size() > 1 && categories.names.size() > 1 &&
        std::ranges::count(known, DataColumn::kNoCategory) == std::ssize(own)) {
      LogWarning("in the column ", Quote(column), ", ", Quote(sites[site].name),
                 " shares no common value with the sites before it; it may spell them otherwise");
    }
    for (size_t i = 0; i < own.size(); ++i) {
      if (known[i] == DataColumn::kNoCategory) categories.names.push_back(own[i]);
    }
    if (categories.names.size() > Examples::kMaxClasses) {
      return InvalidArgument("the column ", Quote(column), " has over ", Examples::kMaxClasses,
                             " categories; see --ignore-columns");
    }
  }
  std::ranges::sort(categories.names, CategoryPrecedes);
  return categories;
}

}  // namespace

Value SitePoll::Refer(const DataRequest& request, const Type& type) const {
  const std::string text = EncodeRequest(request);
  std::vector<Value> members;
  for (const NamedSite& site : sites_) {
    members.emplace_back(Computation(ReferenceTo(site.name, text), type));
  }
  return Value::AtClients(std::move(members), type);
}

absl::StatusOr<Value> SitePoll::Ask(const Computation& computation, Value references) {
  std::map<std::string, int64_t> missed;
  for (const SiteInfo& site : coordinator_.sites()) missed[site.name] = site.passes_missed;
  absl::StatusOr<Value> answer =
      Context(coordinator_.factory())
          .Invoke(computation, std::move(references), {.cancel = cancel_});
  for (const SiteInfo& site : coordinator_.sites()) {
    if (site.passes_missed > missed[site.name]) absent_.insert(site.name);
  }
  return answer;
}

absl::StatusOr<Tensor> SitePoll::AddUp(const DataRequest& request, int64_t size) {
  if (size == 0) return Tensor::Zeros(DType::kInt64, {0});
  const Type type = Type::Tensor(DType::kInt64, {size});
  MUSTER_ASSIGN_OR_RETURN(const Computation sum, Build(Type::AtClients(type), [](const Expr& each) {
                            return FederatedSum(each);
                          }));
  MUSTER_ASSIGN_OR_RETURN(const Value total, Ask(sum, Refer(request, type)));
  MUSTER_RETURN_IF_ERROR(total.member().CheckType(type));
  return total.member().tensor();
}

absl::StatusOr<Value> SitePoll::CollectNames(const DataRequest& request) {
  const Value none = Tensor::Vector<std::string>({});
  std::vector<Value> answers(sites_.size(),
                             Value::Tuple(std::vector(request.columns.size(), none)));
  if (request.columns.empty()) return Value::Tuple(std::move(answers));
  const Type type = TypeOfNames(request);
  MUSTER_ASSIGN_OR_RETURN(const Computation same,
                          Build(Type::AtClients(type), [](const Expr& each) { return each; }));
  const Value all = Refer(request, type);
  // A value at the clients cannot lack a member, so those who answered are asked again on their
  // own.
  while (true) {
    std::vector<size_t> asked;
    std::vector<Value> references;
    for (size_t i = 0; i < sites_.size(); ++i) {
      if (absent_.contains(sites_[i].name)) continue;
      asked.push_back(i);
      references.push_back(all.members()[i]);
    }
    const size_t were_absent = absent_.size();
    const absl::StatusOr<Value> each = Ask(same, Value::AtClients(std::move(references), type));
    if (!each.ok() && absent_.size() > were_absent && absent_.size() < sites_.size()) continue;
    MUSTER_RETURN_IF_ERROR(each.status());
    for (size_t i = 0; i < asked.size(); ++i) answers[asked[i]] = each->members()[i];
    return Value::Tuple(std::move(answers));
  }
}

absl::StatusOr<FederationSummary> Summarize(SitePoll& poll,
                                            std::span<const SharedColumn* const> named,
                                            std::span<const SharedColumn* const> measured,
                                            const Value& earlier) {
  const DataRequest for_names = RequestFor(DataRequest::Kind::kNames, named);
  const DataRequest for_moments = RequestFor(DataRequest::Kind::kMoments, measured);
  const Type names = TypeOfNames(for_names);
  int64_t size = 0;
  for (const SharedColumn* column : measured) size += Moments::kSize * CountMoments(column->row);
  if (size > kMostTotals) {
    return InvalidArgument("the rows have too many numbers to summarise; the most is ",
                           kMostTotals / Moments::kSize);
  }

  FederationSummary summary{.record = earlier};
  const Value questions(EncodeRequest(for_names) + EncodeRequest(for_moments));
  if (!earlier.is_tuple() || earlier.elements().empty() || earlier[0] != questions) {
    MUSTER_ASSIGN_OR_RETURN(const Value each, poll.CollectNames(for_names));
    MUSTER_ASSIGN_OR_RETURN(const Tensor totals, poll.AddUp(for_moments, size));
    summary.record = Value::Tuple({questions, each, totals});
  }
  MUSTER_RETURN_IF_ERROR(summary.record.CheckType(Type::Tuple(
      {Type::Tensor(DType::kString), Type::Tuple(std::vector(poll.sites().size(), names)),
       Type::Tensor(DType::kInt64, {size})})));

  for (size_t i = 0; i < named.size(); ++i) {
    MUSTER_ASSIGN_OR_RETURN(summary.categories[named[i]->name],
                            JoinNames(summary.record[1], i, named[i]->name, poll.sites()));
  }
  std::span<const int64_t> totals = summary.record[2].tensor().values<int64_t>();
  for (const SharedColumn* column : measured) {
    for (int64_t i = 0; i < CountMoments(column->row); ++i) {
      summary.moments[column->name].push_back(Moments::From(totals));
      totals = totals.subspan(Moments::kSize);
    }
  }
  return summary;
}

}  // namespace muster::internal
