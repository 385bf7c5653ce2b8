#include "muster/sites/data/request.h"

#include <algorithm>
#include <functional>

#include <nlohmann/json.hpp>

#include "muster/base/status.h"
#include "muster/data/examples.h"

namespace muster::internal {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ColumnRequest, name, form, categories, tensor, is_label, offsets,
                                   scales, fills, image_shape, channels_first, edges)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataRequest, kind, columns, test_share, shuffled, batch_size,
                                   missing)

namespace {

constexpr int kVersion = 1;
constexpr int64_t kLongestImageSide = 4096;

bool IsValid(const ColumnRequest& column) {
  const auto is_side = [](int64_t size) { return size >= 1 && size <= kLongestImageSide; };
  const auto rises = [](const std::vector<double>& edges) {
    return std::ranges::adjacent_find(edges, std::greater_equal()) == edges.end();
  };
  return column.form <= ColumnRequest::Form::kIndex &&
         column.categories.size() <= Examples::kMaxClasses &&
         std::ranges::all_of(column.scales, [](double scale) { return scale > 0; }) &&
         (column.image_shape.empty() || column.image_shape.size() == 3) &&
         std::ranges::all_of(column.image_shape, is_side) &&
         std::ranges::all_of(column.edges, rises);
}

bool IsValid(const DataRequest& request) {
  return request.kind <= DataRequest::Kind::kCounts &&
         request.missing <= TableOptions::Missing::kFill && request.test_share >= 0 &&
         request.test_share < 1 && request.batch_size >= 0 &&
         std::ranges::all_of(request.columns, [](const auto& column) { return IsValid(column); });
}

}  // namespace

std::string EncodeRequest(const DataRequest& request) {
  nlohmann::json json = request;
  json["version"] = kVersion;
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

absl::StatusOr<DataRequest> DecodeRequest(std::string_view text) try {
  const nlohmann::json json = nlohmann::json::parse(text);
  if (json.at("version").get<double>() != kVersion) {
    return InvalidArgument("the request for data is from another version of Muster");
  }
  DataRequest request = json.get<DataRequest>();
  if (!IsValid(request)) return InvalidArgument("the request for data has a number out of range");
  return request;
} catch (const nlohmann::json::exception&) {
  return InvalidArgument("the request for data is malformed");
}

Computation::Data ReferenceTo(std::string_view site, std::string_view request) {
  return {.uri = Concat("site:", site, "/", request)};
}

std::string_view RequestIn(const Computation::Data& reference) {
  const size_t slash = reference.uri.find('/');
  return slash == std::string::npos ? "" : std::string_view(reference.uri).substr(slash + 1);
}

}  // namespace muster::internal
