#include "muster/sites/site_data.h"

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/base/support/lru_cache.h"
#include "muster/sites/data/rows.h"
#include "muster/sites/data/summaries.h"

namespace muster {
namespace {

using internal::ColumnRequest;
using internal::DataRequest;
using internal::EncodedRows;
using Kind = DataRequest::Kind;

// A run asks for its training rows and its test rows by turns, and each may be as large as the
// file.
constexpr size_t kCachedAnswers = 2;

// No name is left out, or a driver could put the one that matters last.
std::string ListInWords(std::vector<std::string> names) {
  for (std::string& name : names) name = Quote(name);
  return Join(names, ", ");
}

std::string ListColumns(const DataRequest& request) {
  std::vector<std::string> names;
  for (const ColumnRequest& column : request.columns) names.push_back(column.name);
  return Concat(names.size() == 1 ? "the column " : "the columns ", ListInWords(names));
}

// A driver that guesses a rare value could learn from training whether the site has it. So the
// owner is shown the values that it asks about.
std::string ListCategories(const DataRequest& request) {
  std::string text;
  for (const ColumnRequest& column : request.columns) {
    if (column.categories.empty()) continue;
    text += Concat("; ", Quote(column.name), " as one of ", ListInWords(column.categories));
  }
  return text;
}

class SiteFile final : public SiteData {
 public:
  SiteFile(internal::SiteTables tables, int64_t least_rows)
      : tables_(std::move(tables)), least_rows_(least_rows) {}

  const SiteDescription& description() const override { return tables_.description; }

  bool Holds(const Computation::Data& reference) const override {
    return SiteOfReference(reference).has_value();
  }

  absl::StatusOr<SiteDataUse> Explain(const Computation::Data& reference,
                                      const std::optional<Type>& type) const override {
    MUSTER_ASSIGN_OR_RETURN(const Query query, Parse(reference, type));
    const DataRequest& request = query.request;
    if (request.is_for_rows())
      return SiteDataUse{SiteDataUse::Kind::kRows, query.key, Words(request)};
    if (request.kind == Kind::kCounts) {
      return SiteDataUse{
          SiteDataUse::Kind::kTotals, query.key,
          Concat("a histogram, or the count of each category, for ", ListColumns(request),
                 "; a count of under ", least_rows_,
                 " rows is withheld, and another with it if the total would give it away")};
    }
    // What these tell of a column does not depend on the request, so one approval covers them all.
    return SiteDataUse{
        request.kind == Kind::kNames ? SiteDataUse::Kind::kNames : SiteDataUse::Kind::kTotals,
        "summary of the columns",
        Concat("a summary of each column: the count, mean and variance of its numbers, the values "
               "that at least ",
               least_rows_, " rows share, and whether it has rarer ones")};
  }

  absl::StatusOr<int64_t> CountRows(const Computation::Data& reference,
                                    const std::optional<Type>& type) const override {
    MUSTER_ASSIGN_OR_RETURN(const EncodedRows answer, Answer(reference, type));
    return answer.rows;
  }

  absl::StatusOr<Value> Resolve(const Computation::Data& reference, const std::optional<Type>& type,
                                const CancelToken& /*cancel*/) const override {
    MUSTER_ASSIGN_OR_RETURN(EncodedRows answer, Answer(reference, type));
    return std::move(answer.value);
  }

 private:
  // A reference that fits the file.
  struct Query {
    DataRequest request;
    Type type;
    std::string key;  // Tells it from every other.
  };

  Type OfferedColumns() const {
    std::vector<Type> types;
    std::vector<std::string> names;
    const Type& all = description().columns;
    for (size_t i = 0; i < all.elements().size(); ++i) {
      if (!all.elements()[i].is_tensor()) continue;
      types.push_back(all.elements()[i]);
      names.emplace_back(all.names()[i]);
    }
    return Type::Tuple(std::move(types), std::move(names));
  }

  // Each tensor of a tuple is the column of its name. A tensor on its own is all the columns.
  DataRequest RequestForAll(const Type& type) const {
    std::vector<std::string> names;
    if (!(type.is_sequence() ? type.element() : type).is_tuple()) {
      for (const internal::DataColumn& column : tables_.train.columns) names.push_back(column.name);
    }
    return internal::RequestForType(type, names);
  }

  absl::StatusOr<Query> Parse(const Computation::Data& reference,
                              const std::optional<Type>& type) const {
    if (!Holds(reference)) return InvalidArgument("the reference is not to a site's data");
    const std::string_view text = internal::RequestIn(reference);
    Query query{.type = type ? *type : OfferedColumns()};
    query.key = Concat(query.type.digest(), " ", text);
    MUSTER_ASSIGN_OR_RETURN(
        query.request, text.empty() ? RequestForAll(query.type) : internal::DecodeRequest(text));
    if (query.request.is_for_rows()) {
      MUSTER_RETURN_IF_ERROR(internal::CheckRowsFit(tables_.train, query.request, query.type));
      return query;
    }
    MUSTER_ASSIGN_OR_RETURN(const Type given,
                            internal::TypeOfSummary(tables_.train, query.request));
    if (given != query.type) return InvalidArgument("the summary is ", given, ", not ", query.type);
    return query;
  }

  absl::StatusOr<EncodedRows> Answer(const Computation::Data& reference,
                                     const std::optional<Type>& type) const try {
    MUSTER_ASSIGN_OR_RETURN(const Query query, Parse(reference, type));
    if (std::optional<EncodedRows> known = answers_.Find(query.key)) return *std::move(known);
    const int64_t rows = description().rows;
    if (rows < least_rows_)
      return InvalidArgument("the site has fewer than ", least_rows_, " rows");
    MUSTER_ASSIGN_OR_RETURN(
        EncodedRows answer,
        query.request.is_for_rows()
            ? internal::EncodeRows(tables_, query.request, query.type, least_rows_)
            : EncodedRows{internal::Summarize(tables_.train, query.request, least_rows_), rows});
    return answers_.Insert(query.key, std::move(answer));
  } catch (const std::bad_alloc&) {
    return ResourceExhausted("the rows do not fit in the site's memory");
  }

  std::string Words(const DataRequest& request) const {
    const bool is_test = request.kind == Kind::kTestRows;
    const std::string share = Concat(static_cast<float>(100 * request.test_share), "%");
    std::string which = is_test ? "the rows of the test set" : "all the rows";
    if (!tables_.test && request.test_share > 0) {
      which = is_test ? Concat("the ", share, " of the rows that are held out for testing")
                      : Concat("all the rows but the ", share, " that are held out for testing");
    }
    const bool drops = request.missing == TableOptions::Missing::kDrop;
    return Concat(ListColumns(request), " of ", which,
                  drops ? ", without those that lack a value" : "", ListCategories(request));
  }

  const internal::SiteTables tables_;
  const int64_t least_rows_;
  mutable internal::LruCache<std::string, EncodedRows> answers_{kCachedAnswers};
};

}  // namespace

absl::StatusOr<std::shared_ptr<const SiteData>> SiteData::Read(const SiteDataOptions& options,
                                                               int64_t least_rows) {
  MUSTER_ASSIGN_OR_RETURN(internal::SiteTables tables, internal::ReadSiteTables(options));
  internal::LogInfo(Quote(options.path), " has ", tables.train.rows(), " rows and ",
                    tables.train.columns.size(), " usable columns",
                    tables.test ? Concat(", with ", tables.test->rows(), " more for testing") : "");
  return std::make_shared<const SiteFile>(std::move(tables), least_rows);
}

}  // namespace muster
