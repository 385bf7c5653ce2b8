// Datasets read files under the data root, and touch no others.

#include <sys/stat.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

#include "tests/kernels/pipeline.h"
#include "tests/support/scratch_folder.h"

namespace muster::testing {
namespace {

namespace fs = std::filesystem;

// A temporary folder that holds "root" and, beside it, "root2". Both have the oracle's files.
struct Folders {
  Folders() {
    for (const fs::path& folder : {root, top / "root2"}) fs::copy("tests/oracle/data", folder);
  }

  auto CountFiles() const { return std::distance(fs::recursive_directory_iterator(top), {}); }

  ScratchFolder scratch;
  fs::path top = scratch.path();
  fs::path root = top / "root";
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
  for (const std::string scheme : {"file://", "file://localhost"}) {
    CHECK(Must(read(root, scheme + (root / name).string())) == Must(read(root, name)));
    CHECK_ERROR(read(root, scheme + (top / "root2" / name).string()), kPermissionDenied, "outside");
  }
  CHECK_ERROR(read(root, "missing/../way out/" + name), kNotFound, "missing");
  CHECK_ERROR(read(root, "pipe"), kPermissionDenied, "neither a file");
  CHECK_ERROR(read(root, "missing"), kNotFound, "'missing'");
  CHECK_ERROR(read(root, name + '\0'), kInvalidArgument, "null character");
  CHECK_ERROR(read("", root / name), kPermissionDenied, "--data-root");
}

// The result of an op on one string, as the one element of a dataset.
absl::StatusOr<Tensor> RunOn(const fs::path& root, const std::string& op, std::string argument) {
  MUSTER_ASSIGN_OR_RETURN(
      const auto elements,
      Reader(root).Read(Pipeline(op, {Text(std::move(argument))}).Then("TensorDataset")));
  return elements[0][0];
}

TEST_CASE_METHOD(Folders, "patterns and whole files stay under the data root") {
  fs::create_directory(root / "inner");
  fs::copy(root / "lines", root / "inner" / "lines");
  for (const std::string& start : {root.string(), "file://" + root.string()}) {
    CHECK(Must(RunOn(root, "MatchingFiles", start + "/*/lines")) ==
          Tensor::Vector<std::string>({start + "/inner/lines"}));
  }
  CHECK(Must(RunOn(root, "MatchingFiles", "*/../../*")).size() == 0);
  fs::create_symlink(top / "root2", root / "way out");
  CHECK(Must(RunOn(root, "MatchingFiles", "./way*")) == Tensor::Vector<std::string>({"./way out"}));
  for (const fs::path& pattern :
       {top / "*/lines", root / "*/lines", fs::path("../*"), fs::path("way out/*")}) {
    CHECK_ERROR(RunOn(root, "MatchingFiles", pattern), kPermissionDenied, "outside --data-root");
  }
  CHECK_ERROR(RunOn(root, "ReadFile", "way out/lines"), kPermissionDenied, "outside --data-root");
  CHECK_ERROR(RunOn(root, "ReadFile", "missing"), kNotFound, "'missing'");
}

TEST_CASE_METHOD(Folders, "a CSV file may start with a byte order mark") {
  std::ofstream(root / "marked.csv") << "\xEF\xBB\xBF\"7\"\r\n";
  const Tensor none = Must(Tensor::Zeros(DType::kInt64, {0}));
  const Pipeline rows(
      "CSVDatasetV2",
      {Text("marked.csv"), Text(""), Tensor::Scalar<int64_t>(1), Tensor::Scalar(false), Text(","),
       Tensor::Scalar(true), Text(""), none, none, none},
      {{"output_types", std::vector{DType::kInt64}}});
  CHECK(Must(Reader(root).Read(rows)) == std::vector<Element>{{Tensor::Scalar<int64_t>(7)}});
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
  CHECK_ERROR(run("PRAGMA user_version = 3"), kPermissionDenied);
  CHECK_ERROR(run("SELECT file FROM pragma_database_list"), kPermissionDenied);
  CHECK_ERROR(run("CREATE TEMP TABLE copy AS SELECT 1"), kInvalidArgument, "not authorized");
  CHECK_ERROR(run("DELETE FROM rows RETURNING name"), kPermissionDenied);
  CHECK_ERROR(run("VACUUM INTO '" + (top / "copy").string() + "'"), kInvalidArgument, "SELECT");
  CHECK_ERROR(run("SELECT load_extension('lines')"), kInvalidArgument, "not authorized");
  CHECK_ERROR(run(" "), kInvalidArgument, "SELECT");
  CHECK(Must(run("SELECT count(*) FROM rows")) == std::vector<Element>{{Text("3")}});
  CHECK(CountFiles() == files);
}

TEST_CASE_METHOD(Folders, "a database's URI stays under the data root, and makes no file") {
  const auto files = CountFiles();
  const auto read = [&](const std::string& uri) {
    return Reader(root).Read(Sql(uri, "SELECT name FROM rows"));
  };
  CHECK_ERROR(read("file:%2E%2E%2Froot2/rows.sqlite"), kPermissionDenied, "outside --data-root");
  CHECK_ERROR(read("file:new.sqlite?mode=rwc"), kNotFound, "new.sqlite");
  CHECK_ERROR(read("file://elsewhere/rows.sqlite"), kInvalidArgument, "host");
  CHECK(Must(read("file:rows.sqlite?mode=rw&vfs=unix-dotfile")).size() == 3);
  CHECK(CountFiles() == files);
}

TEST_CASE_METHOD(Folders, "a query fails if its database changes meanwhile") {
  Reader reader(root);
  const Sequence rows = Sql("rows.sqlite", "SELECT name FROM rows").ToSequence();
  const auto iterator = Must(internal::IterateSequence(rows, reader.run));
  Element first;
  CHECK(Must(iterator->Next(reader.run, first)));
  const fs::path database = root / "rows.sqlite";
  fs::last_write_time(database, fs::last_write_time(database) + std::chrono::seconds(1));
  CHECK_ERROR(reader.Read(*iterator), kFailedPrecondition, "changed", "rows.sqlite");
}

TEST_CASE_METHOD(Folders, "a decoder's error names the file that its input came from") {
  std::ofstream(root / "cat.jpg") << "\xFF\xD8\xFF damaged";
  const std::string op = GENERATE("DecodeImage", "DecodeJpeg", "ExtractJpegShape", "DecodeWav");
  // Another file is read in between, as when a dataset reads in one stage and decodes in a later
  // one.
  Pipeline pipeline("ReadFile", {Text("cat.jpg")});
  const std::string other = pipeline.writer.Add("ReadFile", {pipeline.writer.Bind(Text("lines"))});
  pipeline.last = pipeline.writer.Add(op, {pipeline.last, "^" + other});
  CHECK_ERROR(Reader(root).Read(pipeline.Then("TensorDataset")), kInvalidArgument,
              "file 'cat.jpg'");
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
