// The policy at sites that read a file, where the driver also chooses how the rows are encoded.
#include "muster/sites/data/request.h"
#include "muster/sites/site_statistics.h"
#include "tests/sites/federation.h"
#include "tests/sites/handmade_passes.h"

namespace muster::testing {
namespace {

using internal::ColumnRequest;
using internal::DataRequest;

// The ages are 30 to 69. The first ten rows are in ward 0, and the first of all lacks its dose.
std::shared_ptr<const SiteData> Patients() {
  std::string csv = "age,ward,dose\n";
  for (int row = 0; row < 40; ++row) {
    csv += Concat(30 + row * 7 % 40, ",", row / 10, ",", row == 0 ? "" : Concat(row % 7), "\n");
  }
  const ScratchFolder folder;
  return Must(SiteData::Read({WriteBytes(folder / "patients.csv", csv)}, 10));
}

Value Refer(const DataRequest& request, std::string_view type) {
  return Computation(internal::ReferenceTo("west", EncodeRequest(request)),
                     Must(Type::Parse(type)));
}

TEST_CASE("under noise, no refusal depends on the values in the rows") {
  const RawCoordinator driver({.sites = 1});
  TestSites sites;
  SiteOptions options = sites.Options(driver.address(), "west", 0);
  options.data = Patients();
  options.policy.noise = SiteNoise{.noise_multiplier = 10, .epsilon = 100};
  sites.Start(options);

  const Computation total = Must(
      Build("<int8[?,?],float32>", [](const Expr& x) { return Sum(Cast(x[0], DType::kFloat32)); }));
  const auto ask = [&](const std::vector<ColumnRequest>& columns) {
    const Value rows = Refer({.columns = columns}, "int8[?,?]");
    return driver.Ask("west", internal::MakePassRequest(SumPass(rows, total))).status();
  };
  const auto in_wards = [](const std::vector<std::string>& wards) {
    return ColumnRequest{"ward", ColumnRequest::Form::kIndex, wards};
  };

  // An int8 holds the shifted ages only if nobody is older than 69, or than 68.
  CHECK(ask({{.name = "age", .offsets = {69 - 127}}}).ok());
  CHECK(ask({{.name = "age", .offsets = {68 - 127}}}).ok());
  CHECK_THAT(AuditLines(options.state_folder).back(), Catch::Contains("in place of a failure"));
  CHECK(ask({in_wards({"0"})}).ok());

  // That a column has missing values is told, but nothing of which rows have them.
  ColumnRequest all_but_first = {"age", ColumnRequest::Form::kIndex};
  for (int age = 31; age < 70; ++age) all_but_first.categories.push_back(Concat(age));
  CHECK_ERROR(ask({{"dose"}}), kPermissionDenied, "'dose' has missing values");
  CHECK_ERROR(ask({all_but_first, {"dose"}}), kPermissionDenied, "'dose' has missing values");
}

TEST_CASE("the owner is shown every column that is read, however long the list") {
  DataRequest request{.columns = std::vector<ColumnRequest>(100, {"age"})};
  request.columns.push_back({"dose"});
  const Computation reference = Refer(request, "float32[?,?]").computation();
  CHECK_THAT(Must(Patients()->Explain(*reference.As<Computation::Data>(), reference.type())).words,
             Catch::Contains("'dose'"));
}

TEST_CASE("a summary is not unmasked for other sites, whichever columns it asks for") {
  Federation federation({.sites = 4, .secure = true});
  const auto join = [&](const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      SiteOptions options = federation.Options(name, 0);
      options.data = Patients();
      federation.sites.Start(options);
    }
  };
  const auto summarize = [&](const std::vector<std::string>& columns) {
    return ComputeStatistics(*federation.coordinator,
                             {.columns = columns, .bins = 0, .cancel = Patiently()});
  };
  join({"a", "b", "c", "d"});
  CHECK(Must(summarize({"age", "ward"})).columns[0].count == 160);
  CHECK(Must(summarize({"age"})).columns[0].count == 160);

  federation.sites.Stop("d");
  federation.Listen({.sites = 3, .secure = true});
  join({"a", "b", "c"});
  CHECK_ERROR(summarize({"ward"}), kPermissionDenied, "already summed", "'a b c d'");
}

}  // namespace
}  // namespace muster::testing
