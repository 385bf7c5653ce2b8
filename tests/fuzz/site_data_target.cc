// What a driver asks of a site's file. An input is a type, a line break and a request.
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "muster/base/status.h"
#include "muster/sites/data/request.h"
#include "muster/sites/data/summaries.h"
#include "tests/fuzz/targets.h"

namespace muster::testing {
namespace {

using internal::DataRequest;
using Form = internal::ColumnRequest::Form;
using Kind = DataRequest::Kind;

constexpr int64_t kLeastRows = 10;
constexpr std::string_view kRareWard = "leprosy";

const SiteData& Patients() {
  static const std::shared_ptr<const SiteData> data = [] {
    std::string path = std::filesystem::temp_directory_path() / "muster-XXXXXX";
    close(mkstemp(path.data()));
    std::ofstream file(path);
    file << "age,ward,dose\n";
    for (int row = 0; row < 60; ++row) {
      const std::string_view usual = row % 2 == 0 ? "heart" : "lung";
      file << 20 + row * 7 % 50 << ',' << (row == 7 ? kRareWard : usual) << ','
           << (row == 9 ? "" : Concat(row % 8 * 0.5)) << '\n';
    }
    file.close();
    auto read = SiteData::Read({path}, kLeastRows).value();
    std::filesystem::remove(path);
    return read;
  }();
  return *data;
}

absl::Status Ask(std::string_view input, absl::Duration /*patience*/) {
  const size_t end = std::min(input.find('\n'), input.size());
  MUSTER_ASSIGN_OR_RETURN(const Type type, Type::Parse(input.substr(0, end)));
  const auto reference =
      internal::ReferenceTo("west", input.substr(std::min(end + 1, input.size())));
  MUSTER_ASSIGN_OR_RETURN(const SiteDataUse use, Patients().Explain(reference, type));
  MUSTER_ASSIGN_OR_RETURN(const int64_t rows, Patients().CountRows(reference, type));
  Expect(rows == 0 || rows >= kLeastRows, "no answer covers only a few rows");
  const absl::StatusOr<Value> answer = Patients().Resolve(reference, type, {});
  Expect(answer.ok() && answer->CheckType(type).ok(), "what was counted resolves to its type");
  if (use.kind == SiteDataUse::Kind::kNames) {
    Expect(answer->ToString().find(kRareWard) == std::string::npos, "a rare value is not named");
  }
  return absl::OkStatus();
}

std::string InputOf(std::string_view type, const DataRequest& request) {
  return Concat(type, "\n", EncodeRequest(request));
}

}  // namespace

std::vector<std::string> SiteDataSeeds() {
  const std::vector<std::string> wards = {"heart", "lung"};
  const DataRequest rows{
      .columns = {{.name = "age", .offsets = {40}, .scales = {9}},
                  {.name = "dose", .fills = {2}},
                  {.name = "ward", .form = Form::kIndicators, .categories = wards},
                  {"ward", Form::kIndex, wards, /*tensor=*/1, /*is_label=*/true}},
      .test_share = 0.2,
      .batch_size = 8,
      .missing = TableOptions::Missing::kFill};
  return {"<age=int8[?],ward=string[?]>\n", InputOf("<float32[?,4],int32[?]>*", rows),
          InputOf(Concat("int64[", internal::Moments::kSize, "]"), {Kind::kMoments, {{"dose"}}}),
          InputOf("<string[?],string[?]>", {Kind::kNames, {{"ward"}, {"age"}}}),
          InputOf("int64[5]",
                  {Kind::kCounts,
                   {{.name = "ward", .categories = wards}, {.name = "age", .edges = {{30, 50}}}}})};
}

FuzzTarget SiteDataTarget() { return {"site-data", Ask}; }

}  // namespace muster::testing
