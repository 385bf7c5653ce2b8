// The rows of a query on a SQLite file. The query can read that file and do nothing else.

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include <sqlite3.h>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "muster/base/support/files/data_root.h"
#include "muster/base/support/system/memory_limit.h"
#include "muster/engine/support/engine.h"
#include "muster/kernels/data/data_ops.h"
#include "muster/kernels/data/stage.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

// The name of an empty database that has no file.
constexpr std::string_view kInMemory = ":memory:";

// SQLite may act on a pragma as soon as it parses it, so only those that just report are allowed.
bool IsReport(const char* pragma, const char* argument) {
  const std::string name = absl::AsciiStrToLower(pragma);
  const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, name) > 0;
  };
  return is_one_of({"foreign_key_list", "index_info", "index_list", "index_xinfo", "table_info",
                    "table_list", "table_xinfo"}) ||
         (argument == nullptr && is_one_of({"application_id", "data_version", "page_size",
                                            "schema_version", "user_version"}));
}

// A virtual table, such as json_each, prepares statements that write when it is set up, though a
// query never runs them. So writes pass here, and Query::Start refuses a query that has any.
int Authorize(void* saw_write, int action, const char* first, const char* second,
              const char* /*database*/, const char* /*trigger*/) {
  if (action == SQLITE_PRAGMA) return IsReport(first, second) ? SQLITE_OK : SQLITE_DENY;
  const bool reads = action == SQLITE_SELECT || action == SQLITE_READ ||
                     action == SQLITE_FUNCTION || action == SQLITE_RECURSIVE;
  const bool writes = action == SQLITE_INSERT || action == SQLITE_UPDATE || action == SQLITE_DELETE;
  *static_cast<bool*>(saw_write) |= writes;
  return reads || writes ? SQLITE_OK : SQLITE_DENY;
}

std::string DecodePercents(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_escape = text[i] == '%' && i + 2 < text.size() &&
                           absl::ascii_isxdigit(text[i + 1]) && absl::ascii_isxdigit(text[i + 2]);
    decoded += is_escape ? absl::HexStringToBytes(ToAbsl(text.substr(i + 1, 2)))[0] : text[i];
    if (is_escape) i += 2;
  }
  return decoded;
}

// The path in a database's name, which may be one of SQLite's URIs, as in "file:a%20b.db?mode=ro".
// SQLite is never given the user's URI, since its options can choose other ways to open files.
absl::StatusOr<std::string> PathOfDatabase(std::string_view name) {
  absl::string_view uri = ToAbsl(name.substr(0, name.find('#')));
  if (!absl::ConsumePrefix(&uri, "file:")) return std::string(name);
  std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(uri, absl::MaxSplits('?', 1));
  auto& [path, options] = parts;
  if (absl::ConsumePrefix(&path, "//")) {
    absl::ConsumePrefix(&path, "localhost");
    if (!absl::StartsWith(path, "/"))
      return InvalidArgument("the URI's host must be empty or localhost");
  }
  for (const absl::string_view option : absl::StrSplit(options, '&')) {
    if (option == "mode=memory") return std::string(kInMemory);
  }
  return DecodePercents(FromAbsl(path));
}

// Even a reader makes files beside a database in write-ahead mode, unless it is told that the
// database cannot change. That is wrong while a writer's log lies there, but then those files
// exist.
bool HasLog(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(path + "-wal", ignored) ||
         std::filesystem::exists(path + "-journal", ignored);
}

std::string ReadOnlyUri(const std::string& path, bool immutable) {
  std::string uri = "file:";
  for (const unsigned char byte : path) {
    if (absl::ascii_isalnum(byte) || byte == '/') {
      uri += static_cast<char>(byte);
    } else {
      absl::StrAppendFormat(&uri, "%%%02X", byte);
    }
  }
  return uri + (immutable ? "?immutable=1" : "?readonly_shm=1");
}

// SQLite takes no lock on a database that it was told cannot change. If that changes after all, a
// query can mix old and new pages, so each row is given only if the file is still as it was.
class UnlockedFile {
 public:
  explicit UnlockedFile(std::filesystem::path path)
      : path_(std::move(path)), written_(LastWrite()) {}

  absl::Status ExpectUnchanged() const {
    if (LastWrite() == written_) return absl::OkStatus();
    return FailedPrecondition("the database changed while a query was reading it");
  }

 private:
  std::filesystem::file_time_type LastWrite() const {
    std::error_code ignored;
    return std::filesystem::last_write_time(path_, ignored);
  }

  std::filesystem::path path_;
  std::filesystem::file_time_type written_;
};

class Query {
 public:
  Query() = default;
  Query(const Query&) = delete;
  Query& operator=(const Query&) = delete;
  ~Query() {
    sqlite3_finalize(statement_);
    sqlite3_close(database_);
  }

  absl::Status Start(const std::string& uri, const std::string& text) {
    constexpr int kFlags =
        SQLITE_OPEN_READONLY | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_NOFOLLOW;
    if (sqlite3_open_v2(uri.c_str(), &database_, kFlags, nullptr) != SQLITE_OK) {
      return Failure();
    }
    Confine();
    if (sqlite3_prepare_v2(database_, text.c_str(), -1, &statement_, nullptr) != SQLITE_OK) {
      return Failure();
    }
    if (statement_ == nullptr || sqlite3_stmt_readonly(statement_) == 0) {
      if (saw_write_) return Denied();
      return InvalidArgument("the query must be a SELECT, but is ", Quote(text));
    }
    return absl::OkStatus();
  }

  int columns() const { return sqlite3_column_count(statement_); }

  // Moves to the next row, or gives false if there is none.
  absl::StatusOr<bool> Step(const CancelToken& cancel) {
    cancel_ = cancel;
    const int result = sqlite3_step(statement_);
    if (result == SQLITE_ROW || result == SQLITE_DONE) return result == SQLITE_ROW;
    return cancel.cancelled() ? cancel.status() : Failure();
  }

  absl::StatusOr<Tensor> Column(int index, DType dtype) const {
    if (dtype == DType::kFloat64) return Tensor::Scalar(sqlite3_column_double(statement_, index));
    if (dtype != DType::kString) return ScalarAs(dtype, sqlite3_column_int64(statement_, index));
    const auto* const bytes = static_cast<const char*>(sqlite3_column_blob(statement_, index));
    const int size = sqlite3_column_bytes(statement_, index);
    return Tensor::Scalar(bytes == nullptr ? std::string() : std::string(bytes, size));
  }

 private:
  void Confine() {
    // A large sort would otherwise spill to a file, of any size. SQLite allocates with malloc, so
    // it needs a bound of its own, which is for the whole process and which the host may have set.
    sqlite3_exec(database_, "PRAGMA temp_store = MEMORY", nullptr, nullptr, nullptr);
    if (sqlite3_hard_heap_limit64(-1) == 0) sqlite3_hard_heap_limit64(MemoryLimitBytes() / 4);
    sqlite3_set_authorizer(database_, Authorize, &saw_write_);
    sqlite3_limit(database_, SQLITE_LIMIT_ATTACHED, 0);
    sqlite3_db_config(database_, SQLITE_DBCONFIG_DEFENSIVE, 1, nullptr);
    for (const int feature : {SQLITE_DBCONFIG_ENABLE_LOAD_EXTENSION, SQLITE_DBCONFIG_TRUSTED_SCHEMA,
                              SQLITE_DBCONFIG_ENABLE_FTS3_TOKENIZER}) {
      sqlite3_db_config(database_, feature, 0, nullptr);
    }
    constexpr int kInstructionsBetweenChecks = 1000;
    const auto cancelled = [](void* token) {
      return static_cast<CancelToken*>(token)->cancelled() ? 1 : 0;
    };
    sqlite3_progress_handler(database_, kInstructionsBetweenChecks, cancelled, &cancel_);
  }

  static absl::Status Denied() {
    return absl::PermissionDeniedError("a query may only select from its own database");
  }

  absl::Status Failure() const {
    if (sqlite3_errcode(database_) == SQLITE_AUTH) return Denied();
    if (sqlite3_errcode(database_) == SQLITE_NOMEM) {
      return Annotate(MemoryLimitError(), "SQL queries may use a quarter of it");
    }
    return InvalidArgument("SQLite says ", Quote(sqlite3_errmsg(database_)));
  }

  sqlite3* database_ = nullptr;
  sqlite3_stmt* statement_ = nullptr;
  CancelToken cancel_;
  bool saw_write_ = false;
};

// It ends after an error.
struct SqlPass {
  std::string path;
  std::string text;
  std::vector<DType> dtypes;
  std::unique_ptr<Query> query;
  std::optional<UnlockedFile> unlocked;
  bool failed = false;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    if (failed) return false;
    const absl::StatusOr<bool> more = ReadRow(run, element);
    failed = !more.ok();
    return failed ? Annotate(more.status(), "database ", Quote(path)) : more;
  }

  absl::StatusOr<bool> ReadRow(const RunContext& run, Element& element) {
    if (query == nullptr) MUSTER_RETURN_IF_ERROR(Start(run));
    absl::StatusOr<bool> more = query->Step(run.cancel);
    if (unlocked) MUSTER_RETURN_IF_ERROR(unlocked->ExpectUnchanged());
    if (!more.ok() || !*more) return more;
    element.resize(dtypes.size());
    for (int i = 0; i < std::ssize(dtypes); ++i) {
      MUSTER_ASSIGN_OR_RETURN(element[i], query->Column(i, dtypes[i]));
    }
    return true;
  }

  // The URI that SQLite is to open.
  absl::StatusOr<std::string> Locate(const RunContext& run) {
    MUSTER_ASSIGN_OR_RETURN(const std::string named, PathOfDatabase(path));
    if (named == kInMemory) return named;
    MUSTER_ASSIGN_OR_RETURN(const std::string resolved,
                            ResolveDataPath(run.engine.options().data_root, named));
    const bool immutable = !HasLog(resolved);
    if (immutable) unlocked.emplace(resolved);
    return ReadOnlyUri(resolved, immutable);
  }

  absl::Status Start(const RunContext& run) {
    MUSTER_ASSIGN_OR_RETURN(const std::string uri, Locate(run));
    query = std::make_unique<Query>();
    MUSTER_RETURN_IF_ERROR(query->Start(uri, text));
    if (query->columns() == std::ssize(dtypes)) return absl::OkStatus();
    return InvalidArgument("the query has ", query->columns(), " columns, but output_types has ",
                           dtypes.size());
  }
};

absl::StatusOr<StageMaker> LoadSql(NodeInfo& node) {
  const auto dtypes = node.Get<std::vector<DType>>("output_types");
  for (const DType dtype : dtypes) {
    if (IsInteger(dtype) || dtype == DType::kBool) continue;
    if (dtype == DType::kFloat64 || dtype == DType::kString) continue;
    return InvalidArgument("a column cannot be read as ", dtype);
  }
  return [dtypes](KernelContext& context) -> absl::StatusOr<Behavior> {
    MUSTER_ASSIGN_OR_RETURN(auto driver, ReadScalar<std::string>(context.input(0), "driver_name"));
    MUSTER_ASSIGN_OR_RETURN(auto path,
                            ReadScalar<std::string>(context.input(1), "data_source_name"));
    MUSTER_ASSIGN_OR_RETURN(auto text, ReadScalar<std::string>(context.input(2), "query"));
    if (driver != "sqlite")
      return InvalidArgument("the driver must be sqlite, not ", Quote(driver));
    return Behavior{Passes<SqlPass>(std::move(path), std::move(text), dtypes)};
  };
}

}  // namespace

void AddSqlStage(OpTable& ops) {
  AddStage(ops, "SqlDataset", "driver_name, data_source_name, query", LoadSql);
  MarkExternal(ops, "SqlDataset");
}

}  // namespace muster::internal
