#include "muster/sites/site_value.h"

#include <utility>

#include "muster/base/status.h"

namespace muster {
namespace {

// A reference's URI is this, the site's name, and perhaps a slash and more.
constexpr std::string_view kScheme = "site:";

class DataInMemory final : public SiteData {
 public:
  DataInMemory(Value value, SiteDescription description)
      : value_(std::move(value)), description_(std::move(description)) {}

  const SiteDescription& description() const override { return description_; }

  bool Holds(const Computation::Data& reference) const override {
    return SiteOfReference(reference).has_value();
  }

  absl::StatusOr<SiteDataUse> Explain(const Computation::Data& reference,
                                      const std::optional<Type>& type) const override {
    MUSTER_RETURN_IF_ERROR(Check(reference, type));
    return SiteDataUse{.subject = "all the data", .words = "all the site's data"};
  }

  absl::StatusOr<int64_t> CountRows(const Computation::Data& reference,
                                    const std::optional<Type>& type) const override {
    MUSTER_RETURN_IF_ERROR(Check(reference, type));
    return description_.rows;
  }

  absl::StatusOr<Value> Resolve(const Computation::Data& reference, const std::optional<Type>& type,
                                const CancelToken& /*cancel*/) const override {
    MUSTER_RETURN_IF_ERROR(Check(reference, type));
    return value_;
  }

 private:
  absl::Status Check(const Computation::Data& reference, const std::optional<Type>& type) const {
    const std::optional<std::string_view> site = SiteOfReference(reference);
    if (!site || reference.uri != Concat(kScheme, *site) || !reference.content.empty()) {
      return InvalidArgument("this site's data is one value, and has no columns to choose from");
    }
    return type ? value_.CheckType(*type) : absl::OkStatus();
  }

  const Value value_;
  const SiteDescription description_;
};

}  // namespace

Value SiteReference(std::string_view site, std::optional<Type> type) {
  return Computation(Computation::Data{.uri = Concat(kScheme, site)}, std::move(type));
}

std::optional<std::string_view> SiteOfReference(const Computation::Data& reference) {
  if (!reference.uri.starts_with(kScheme)) return std::nullopt;
  const std::string_view rest = std::string_view(reference.uri).substr(kScheme.size());
  return rest.substr(0, rest.find('/'));
}

absl::StatusOr<std::shared_ptr<const SiteData>> MakeSiteData(Value value, int64_t rows) {
  if (value.HasPlacement()) return InvalidArgument("a site's data cannot have a placement");
  if (rows < 0) return InvalidArgument("a site's data cannot have ", rows, " rows");
  MUSTER_ASSIGN_OR_RETURN(Type type, value.GetType());
  return std::make_shared<const DataInMemory>(std::move(value),
                                              SiteDescription{std::move(type), rows});
}

}  // namespace muster
