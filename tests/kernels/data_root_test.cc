// Datasets read files under the data root, and touch no others.

#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "tests/kernels/pipeline.h"

namespace muster::testing {
namespace {

namespace fs = std::filesystem;

// A temporary folder that holds "root" and, beside it, "root2". Both have the oracle's files.
struct Folders {
  Folders() {
    std::string name = fs::temp_directory_path() / "muster-XXXXXX";
    REQUIRE(mkdtemp(name.data()) != nullptr);
    top = name;
    root = top / "root";
    for (const fs::path& folder : {root, top / "root2"}) fs::copy("tests/oracle/data", folder);
  }
  Folders(const Folders&) = delete;
  Folders& operator=(const Folders&) = delete;
  ~Folders() { fs::remove_all(top); }

  auto CountFiles() const { return std::distance(fs::recursive_directory_iterator(top), {}); }

  fs::path top;
  fs::path root;
};

Tensor Text(std::string text) { return Tensor::Scalar(std::move(text)); }

Pipeline Sql(std::string path, std::string query) {
  return Pipeline("SqlDataset", {Text("sqlite"), Text(std::move(path)), Text(std::move(query))},
                  {{"output_types", std::vector{DType::kString}}});
}

Pipeline Lines(std::string path, std::string compression = "") {
  return Pipeline("TextLineDataset", {Text(std::move(path)), Text(std::move(compression)),
                                      Tensor::Scalar<int64_t>(0)});
}

TEST_CASE_METHOD(Folders, "files are read only under the data root") {
  const std::string name = GENERATE("lines", "rows.sqlite");
  const auto read = [&](const std::string& data_root, const std::string& path) {
    return Reader(data_root).Read(name == "lines" ? Lines(path)
                                                  : Sql(path, "SELECT name FROM rows"));
  };
  fs::create_symlink(name, root / "odd ?%41#name");
  fs::create_symlink(top / "root2", root / "way out");
  fs::create_symlink(root, top / "way in");
  REQUIRE(mkfifo((root / "pipe").c_str(), 0600) == 0);

  for (const fs::path& path : {fs::path(name), root / name, "../root" / fs::path(name),
                               top / "way in" / name, fs::path("odd ?%41#name")}) {
    CHECK(Must(read(top / "way in/", path)).size() >= 3);
  }
  for (const fs::path& path : {top / "root2" / name, "../root2" / fs::path(name),
                               "way out" / fs::path(name), top / "missing"}) {
    CHECK_ERROR(read(root, path), kPermissionDenied, "outside --data-root");
  }
  CHECK_ERROR(read(root, "missing/../way out/" + name), kNotFound, "missing");
  CHECK_ERROR(read(root, "pipe"), kPermissionDenied, "neither a file");
  CHECK_ERROR(read(root, "missing"), kNotFound, "'missing'");
  CHECK_ERROR(read(root, name + '\0'), kInvalidArgument, "null character");
  CHECK_ERROR(read("", root / name), kPermissionDenied, "--data-root");
}

TEST_CASE_METHOD(Folders, "ignore_errors does not hide a refusal") {
  CHECK_ERROR(Reader().Read(Lines("lines").Then("IgnoreErrorsDataset")), kPermissionDenied);
}

TEST_CASE_METHOD(Folders, "a compressed file that is cut short is an error") {
  fs::resize_file(root / "long_lines.z", fs::file_size(root / "long_lines.z") - 10);
  CHECK_ERROR(Reader(root).Read(Lines("long_lines.z", "ZLIB")), kDataLoss, "long_lines.z");
}

TEST_CASE_METHOD(Folders, "a query can only read its own database") {
  const auto files = CountFiles();
  Reader reader(root);
  const auto run = [&](const std::string& query) { return reader.Read(Sql("rows.sqlite", query)); };
  CHECK_ERROR(run("ATTACH '" + (top / "root2/rows.sqlite").string() + "' AS o"), kPermissionDenied);
  CHECK_ERROR(run("PRAGMA journal_mode = WAL"), kPermissionDenied);
  CHECK_ERROR(run("DELETE FROM rows RETURNING name"), kPermissionDenied);
  CHECK_ERROR(run("VACUUM INTO '" + (top / "copy").string() + "'"), kInvalidArgument, "SELECT");
  CHECK_ERROR(run("SELECT load_extension('lines')"), kInvalidArgument, "not authorized");
  CHECK_ERROR(run(" "), kInvalidArgument, "SELECT");
  CHECK(Must(run("SELECT count(*) FROM rows")) == std::vector<Element>{{Text("3")}});
  CHECK(CountFiles() == files);
}

TEST_CASE_METHOD(Folders, "reading a database in write-ahead mode makes no file") {
  const std::string name = "odd ?%41#name";
  fs::rename(root / "rows.sqlite", root / name);
  constexpr int kVersionsOffset = 18;
  std::fstream(root / name).seekp(kVersionsOffset) << "\2\2";
  const auto files = CountFiles();
  CHECK(Must(Reader(root).Read(Sql(name, "SELECT name FROM rows"))).size() == 3);
  CHECK(CountFiles() == files);
}

TEST_CASE_METHOD(Folders, "an endless query stops at the deadline") {
  const Pipeline endless = Sql("rows.sqlite",
                               "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) "
                               "SELECT i FROM n WHERE i = 2");
  CHECK_ERROR(Reader(root, CancelToken::After(absl::Milliseconds(20))).Read(endless),
              kDeadlineExceeded);
}

}  // namespace
}  // namespace muster::testing
