#include "muster/sites/policy/audit_log.h"

#include <filesystem>
#include <thread>

#include "muster/sites/policy/noise.h"
#include "muster/sites/policy/sha256.h"
#include "tests/sites/handmade_passes.h"
#include "tests/support/scratch_folder.h"

namespace muster::testing {
namespace {

using Catch::Contains;

struct FourEntries {
  FourEntries() {
    for (const char* const asker : {"a", "b", "c", "d"}) {
      Must(log.Append({.decision = "refused", .asker = asker}));
    }
    lines = AuditLines(folder.path());
  }

  void Rewrite(const std::vector<std::string>& changed) const {
    WriteBytes(path, Join(changed, "\n") + "\n");
  }

  const ScratchFolder folder;
  const std::string path = folder / "audit.jsonl";
  const internal::AuditLog log{folder.path()};
  std::vector<std::string> lines;
};

// The line with its own hash made right again.
std::string Rehashed(const std::string& line) {
  const std::string body = line.substr(0, line.rfind(",\"hash\""));
  return Concat(body, ",\"hash\":\"", internal::Sha256Hex(body), "\"}");
}

TEST_CASE_METHOD(FourEntries, "a change of any byte of an audit log is found") {
  const AuditSummary summary = Must(log.Verify());
  CHECK(summary.entries == 4);
  CHECK_THAT(lines[3], Contains(summary.last_hash));
  const std::string whole = ReadBytes(path);
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string changed = whole;
    changed[at] ^= 1;
    WriteBytes(path, changed);
    REQUIRE(log.Verify().status().code() == absl::StatusCode::kDataLoss);
  }
}

TEST_CASE_METHOD(FourEntries, "an entry that is removed, moved or rewritten is found") {
  Rewrite({lines[0], lines[2], lines[3]});
  CHECK_ERROR(log.Verify(), kDataLoss, "line 2", "entry 3");
  Rewrite({lines[1], lines[0], lines[2], lines[3]});
  CHECK_ERROR(log.Verify(), kDataLoss, "line 1");
  const auto forged = [](std::string line) {
    return Rehashed(line.replace(line.find("refused"), 7, "sent"));
  };
  Rewrite({lines[0], forged(lines[1]), lines[2], lines[3]});
  CHECK_ERROR(log.Verify(), kDataLoss, "line 3", "does not follow");
  Rewrite({lines[0], lines[1], lines[2], forged(lines[3])});
  CHECK_ERROR(log.Verify(), kDataLoss, "line 4");
}

TEST_CASE_METHOD(FourEntries, "a log whose end was cut off stays broken as it grows") {
  Rewrite({lines[0], lines[1]});
  CHECK_ERROR(log.Verify(), kDataLoss, "ends after line 2");
  for (int i = 0; i < 3; ++i) Must(log.Append({.decision = "started"}));
  CHECK_ERROR(log.Verify(), kDataLoss, "line 3", "entry 5");
}

TEST_CASE_METHOD(FourEntries, "an audit log goes on after a crash") {
  SECTION("in the middle of a line") { WriteBytes(path, ReadBytes(path) + lines[0].substr(0, 50)); }
  SECTION("before a newline") { WriteBytes(path, Join(lines, "\n")); }
  SECTION("before the head was written") { WriteBytes(folder / "audit.head", lines[2] + "\n"); }
  SECTION("that emptied the head") { WriteBytes(folder / "audit.head", ""); }
  Must(log.Append({.decision = "started"}));
  CHECK(Must(log.Verify()).entries == 5);
}

TEST_CASE_METHOD(FourEntries, "nothing is added to a log whose last line is damaged") {
  Rewrite({lines[0], "notes"});
  CHECK_ERROR(log.Append({.decision = "sent"}), kDataLoss, "audit.jsonl");
  CHECK(AuditLines(folder.path()).size() == 2);
}

TEST_CASE_METHOD(FourEntries, "a driver's text cannot break or forge a line") {
  Must(log.Append({.decision = "refused",
                   .asker = "\"}\n" + lines[0] + "\xFF\x1B[2J",
                   .reason = std::string(1 << 20, '\1'),
                   .sites = std::vector<std::string>(1000, std::string(1000, '\2'))}));
  Must(log.Append({.decision = "started"}));
  CHECK(Must(log.Verify()).entries == 6);
}

TEST_CASE_METHOD(FourEntries, "writers that run at once keep one chain") {
  std::vector<std::jthread> writers;
  writers.reserve(3);
  for (int i = 0; i < 3; ++i) {
    writers.emplace_back([&] {
      const internal::AuditLog own(folder.path());
      for (int n = 0; n < 10; ++n) own.Append({.decision = "approved"}).IgnoreError();
    });
  }
  writers.clear();
  CHECK(Must(log.Verify()).entries == 34);
}

TEST_CASE("a state folder of the first version still opens") {
  const std::string folder = "tests/sites/state-1";
  CHECK(Must(VerifyAuditLog(folder)).entries == std::ssize(AuditLines(folder)));
  const std::vector<ApprovalRequest> requests = Must(ListRequests(folder));
  REQUIRE(requests.size() == 1);
  CHECK(requests[0].state == ApprovalRequest::State::kApproved);
  CHECK_THAT(requests[0].description[0], Contains("It reads"));
  // One pass with a noise multiplier of 8.
  CHECK(Must(internal::PrivacyLedger::Open(folder, {})).epsilon() == Approx(0.9263).epsilon(0.001));
}

}  // namespace
}  // namespace muster::testing
