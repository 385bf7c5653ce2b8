#include <string>

#include "muster/base/text.h"
#include "muster/sites/policy/noise.h"
#include "muster/sites/site_policy.h"
#include "tests/support/files.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

const std::string kDigest(64, 'a');

TEST_CASE("an empty policy is the strict default") {
  const SitePolicy policy = Must(SitePolicy::Parse("# Nothing yet.\n"));
  CHECK(policy.ToString() == "min_rows=10");
  CHECK(SitePolicy().ToString() == "min_rows=10");
}

TEST_CASE("a policy file sets each setting") {
  const SitePolicy policy = Must(SitePolicy::Parse(
      Concat("min_rows = 25\nsecure_aggregation = true\napproved = ['", std::string(64, 'A'),
             "']\n[privacy]\nclip = 2\nnoise_multiplier = 7.5\nepsilon = 3\ndelta = 1e-6\n"
             "exact_statistics = true\n")));
  CHECK(policy.ToString() ==
        Concat("min_rows=25, approved=[", kDigest,
               "], secure_aggregation=true, clip=2, noise_multiplier=7.5, epsilon=3, delta=1e-06, "
               "exact_statistics=true"));
  CHECK(Must(SitePolicy::Parse("error_details = true")).error_details);
}

TEST_CASE("the manual's policy allows as many passes as it says") {
  const std::string page = ReadBytes("docs/reference/site-policy.md");
  const size_t start = page.find("```toml") + 7;
  const SitePolicy policy =
      Must(SitePolicy::Parse(page.substr(start, page.find("```", start) - start)));
  const ScratchFolder folder;
  auto ledger = Must(internal::PrivacyLedger::Open(folder.path(), policy.noise.value()));
  int passes = 0;
  for (; !ledger.exhausted(); ++passes) Must(ledger.Charge());
  CHECK_THAT(page, Catch::Contains(Concat("allows ", passes, " passes")));
}

TEST_CASE("a policy is read as editors save it") {
  for (const char* const text :
       {"\xEF\xBB\xBFmin_rows = 20\r\n", "\n\n\tmin_rows=20   # für Köln", "\"min_rows\" = 20.0"}) {
    CHECK(Must(SitePolicy::Parse(text)).min_rows == 20);
  }
  CHECK_ERROR(SitePolicy::Parse({"\xFF\xFEm\0i\0n\0", 8}), kInvalidArgument, "UTF-8");
}

TEST_CASE("a mistake in a policy is an error, and never a weaker policy") {
  const std::string privacy = "[privacy]\nclip = 1\nnoise_multiplier = 10\nepsilon = 4\n";
  const auto [text, complaint] = GENERATE_COPY(table<std::string, std::string>({
      {"\nmin_row = 50", "line 2: 'min_row' is not a setting of a policy; did you mean min_rows?"},
      {"[Privacy]", "did you mean privacy?"},
      {"approve_all = true", "'approve_all' is not a setting"},
      {privacy + "secure_aggregation = true",
       "line 5: 'secure_aggregation' is not a setting of [p"},
      {"min_rows = '50'", "whole number"},
      {"min_rows = 2.5", "whole number"},
      {"min_rows = 0", "whole number"},
      {"min_rows = true", "whole number"},
      {"min_rows = 5\nmin_rows = 50", "line 2 is not TOML"},
      {"secure_aggregation = 'true'", "true or false"},
      {"secure_aggregation = True", "line 1 is not TOML"},
      {"approved = ['3f2a']", "64 hexadecimal digits"},
      {"approved = '" + kDigest + "'", "a list"},
      {"privacy = true", "must be a table"},
      {"[privacy]\nclip = 1\nepsilon = 4", "lacks noise_multiplier"},
      {"[privacy]\nclip = 1\nnoise_multiplier = 0\nepsilon = 4", "above 0"},
      {"[privacy]\nclip = inf\nnoise_multiplier = 10\nepsilon = 4", "clip"},
      {"[privacy]\nclip = 1\nnoise_multiplier = 10\nepsilon = nan", "above 0"},
      {"[privacy]\nclip = 1\nnoise_multiplier = 1\nepsilon = 1", "allows no pass"},
      {privacy + "delta = 1", "delta"},
      {privacy + "delta = true", "above 0"},
      {"error_details = true\n" + privacy, "cannot go with"},
      {std::string(20'000, '#'), "at most 16 KiB"},
  }));
  CHECK_ERROR(SitePolicy::Parse(text), kInvalidArgument, complaint);
}

TEST_CASE("an error of a policy's file names it") {
  const ScratchFolder folder;
  CHECK_ERROR(SitePolicy::Read(folder / "west.toml"), kNotFound, "west.toml");
  CHECK_ERROR(SitePolicy::Read(WriteBytes(folder / "west.toml", "\n")), kInvalidArgument, "empty");
  CHECK_ERROR(SitePolicy::Read(WriteBytes(folder / "west.toml", "x = 1")), kInvalidArgument,
              "west.toml", "line 1");
}

}  // namespace
}  // namespace muster::testing
