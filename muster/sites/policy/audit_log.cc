#include "muster/sites/policy/audit_log.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <limits>
#include <memory>
#include <string_view>
#include <utility>

#include <nlohmann/json.hpp>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "muster/base/status.h"
#include "muster/base/support/escape.h"
#include "muster/base/support/files/file_system.h"
#include "muster/sites/policy/sha256.h"

namespace muster::internal {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kVersion = 1;

// Escaping makes a text at most five times as long, so the first three keep a line under the last.
constexpr size_t kLongestText = 16 << 10;
constexpr size_t kLongestSiteName = 128;
constexpr size_t kMostSiteNames = 256;
constexpr size_t kLongestLine = 1 << 20;

// A line is its body, this, the body's hash, and kAfterHash.
constexpr std::string_view kBeforeHash = R"(,"hash":")";
constexpr std::string_view kAfterHash = R"("})";

// An entry's place in the chain. The default is what comes before the first entry.
struct Link {
  int64_t number = 0;
  std::string previous;
  std::string hash = std::string(kSha256Digits, '0');
};

template <typename... Pieces>
absl::Status DataLoss(const Pieces&... pieces) {
  return Error(absl::StatusCode::kDataLoss, pieces...);
}

std::string TextOf(std::string_view text, size_t longest) {
  return JsonString(text.size() <= longest ? text : Concat(text.substr(0, longest), "..."));
}

std::string MakeLine(const AuditEntry& entry, const Link& last) {
  std::string body = Concat(R"({"version":)", kVersion);
  const auto add = [&](std::string_view key, const auto& json) {
    body += Concat(",\"", key, "\":", json);
  };
  const auto add_text = [&](std::string_view key, std::string_view text) {
    if (!text.empty()) add(key, TextOf(text, kLongestText));
  };
  add("entry", last.number + 1);
  add_text("time", UtcNow());
  add_text("decision", entry.decision);
  add_text("asker", entry.asker);
  add_text("digest", entry.digest);
  add_text("reason", entry.reason);
  if (entry.rows) add("rows", *entry.rows);
  add_text("sent", entry.sent);
  if (entry.bytes) add("bytes", *entry.bytes);
  std::vector<std::string> sites;
  for (const std::string& site : entry.sites) {
    if (sites.size() < kMostSiteNames) sites.push_back(TextOf(site, kLongestSiteName));
  }
  if (!sites.empty()) add("sites", Concat("[", Join(sites, ","), "]"));
  if (entry.epsilon) add("epsilon", *entry.epsilon);
  add_text("previous", last.hash);
  return Concat(body, kBeforeHash, Sha256Hex(body), kAfterHash, "\n");
}

// From a line without its newline. The error is the rest of a sentence about the line.
absl::StatusOr<Link> ParseLine(std::string_view line) {
  const std::string_view body = line.substr(0, line.rfind(kBeforeHash));
  std::string hash = Sha256Hex(body);
  if (line.substr(body.size()) != Concat(kBeforeHash, hash, kAfterHash)) {
    return DataLoss("does not match its hash");
  }
  const auto json = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
  const auto version = json.find("version");
  const auto number = json.find("entry");
  const auto previous = json.find("previous");
  if (version != json.end() && version->is_number_integer() && *version > kVersion) {
    return Unimplemented("was written by a later version of Muster");
  }
  if (number == json.end() || !number->is_number_unsigned() ||
      number->get<uint64_t>() >= std::numeric_limits<int64_t>::max() || previous == json.end() ||
      !previous->is_string()) {
    return DataLoss("is not an entry");
  }
  return Link{number->get<int64_t>(), previous->get<std::string>(), std::move(hash)};
}

// Closing it also gives up its lock.
struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

absl::StatusOr<File> OpenLocked(const fs::path& path, const char* mode, int lock) {
  File file(std::fopen(path.c_str(), mode));
  if (!file) return FileFailure("open", path, errno);
  // As in LockFolder, a file system without locks is used unguarded.
  while (flock(fileno(file.get()), lock) != 0 && errno == EINTR) {
  }
  return file;
}

// The end of a file, with at least its last whole line unless that is too long to be an entry.
struct Tail {
  off_t start = 0;
  std::string text;
};

absl::StatusOr<Tail> ReadTail(int descriptor, const fs::path& path) {
  const off_t size = lseek(descriptor, 0, SEEK_END);
  if (size < 0) return FileFailure("read", path, errno);
  for (size_t wanted = 4096;; wanted *= 2) {
    Tail tail{.start = std::max<off_t>(0, size - static_cast<off_t>(wanted))};
    tail.text.resize(size - tail.start);
    if (pread(descriptor, tail.text.data(), tail.text.size(), tail.start) != size - tail.start) {
      return FileFailure("read", path, EIO);
    }
    const bool has_line = std::ranges::count(tail.text, '\n') >= 2;
    if (has_line || tail.start == 0 || wanted >= 2 * kLongestLine) return tail;
  }
}

std::string_view AfterLastNewline(std::string_view text) {
  return text.substr(text.rfind('\n') + 1);
}

// Finds the log's last entry, and leaves the file ending in a newline.
absl::StatusOr<Link> PrepareEnd(std::FILE* file, const fs::path& path) {
  MUSTER_ASSIGN_OR_RETURN(const Tail tail, ReadTail(fileno(file), path));
  std::string_view text = tail.text;
  if (const std::string_view unfinished = AfterLastNewline(text); !unfinished.empty()) {
    if (absl::StatusOr<Link> whole = ParseLine(unfinished); whole.ok()) {
      std::fputc('\n', file);
      return whole;
    }
    // A crash or a full disk cut this write short. It never returned, so nothing left the site.
    text.remove_suffix(unfinished.size());
    if (ftruncate(fileno(file), tail.start + std::ssize(text)) != 0) {
      return FileFailure("write", path, errno);
    }
  }
  if (text.empty() && tail.start == 0) return Link();
  absl::StatusOr<Link> last = ParseLine(AfterLastNewline(text.substr(0, text.size() - 1)));
  if (last.ok()) return last;
  return Error(last.status().code(), "the last line of ", Quote(path.string()), " ",
               last.status().message(), "; keep that file elsewhere, and the site starts another");
}

std::optional<Link> ReadHead(const fs::path& path) {
  const std::string text = ReadWholeFile(path).value_or("");
  absl::StatusOr<Link> head = ParseLine(std::string_view(text).substr(0, text.find('\n')));
  return head.ok() ? std::optional(*std::move(head)) : std::nullopt;
}

// With its newline, if it has one. Empty at the end of the file.
std::string ReadLine(std::FILE* file) {
  std::string line;
  for (int c = 0; c != '\n' && line.size() <= kLongestLine && (c = std::getc(file)) != EOF;) {
    line.push_back(static_cast<char>(c));
  }
  return line;
}

// The error is the rest of a sentence about the line.
absl::StatusOr<Link> FollowChain(const Link& last, std::string_view line) {
  if (!line.ends_with('\n')) return DataLoss("is incomplete");
  MUSTER_ASSIGN_OR_RETURN(Link next, ParseLine(line.substr(0, line.size() - 1)));
  if (next.number != last.number + 1) {
    return DataLoss("has entry ", next.number, " in place of entry ", last.number + 1);
  }
  if (next.previous != last.hash) return DataLoss("does not follow from the line before it");
  return next;
}

}  // namespace

std::string UtcNow() {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone());
}

AuditLog::AuditLog(const fs::path& state_folder)
    : path_(state_folder / "audit.jsonl"), head_path_(state_folder / "audit.head") {}

absl::Status AuditLog::Append(const AuditEntry& entry) const {
  MUSTER_ASSIGN_OR_RETURN(const File file, OpenLocked(path_, "a+be", LOCK_EX));
  MUSTER_ASSIGN_OR_RETURN(Link last, PrepareEnd(file.get(), path_));
  const bool is_new_file = last.number == 0;
  // If entries are missing from the end, the chain goes on from the last that was written, so that
  // the gap stays visible.
  if (std::optional<Link> head = ReadHead(head_path_); head && head->number >= last.number) {
    last = *std::move(head);
  }
  const std::string line = MakeLine(entry, last);
  if (std::fputs(line.c_str(), file.get()) == EOF || std::fflush(file.get()) != 0 ||
      fdatasync(fileno(file.get())) != 0) {
    return FileFailure("write", path_, errno);
  }
  // The head may lag behind after a loss of power. Syncing it also makes a new log's name last.
  MUSTER_ASSIGN_OR_RETURN(OutputFile head, OutputFile::Create(head_path_, "audit.head.tmp"));
  head.Write(line);
  return std::move(head).Commit(is_new_file ? Durability::kOnDisk : Durability::kCached);
}

absl::StatusOr<AuditSummary> AuditLog::Verify() const {
  MUSTER_ASSIGN_OR_RETURN(const File file, OpenLocked(path_, "rbe", LOCK_SH));
  const std::string name = Quote(path_.string());
  const std::optional<Link> head = ReadHead(head_path_);
  Link last;
  for (std::string line = ReadLine(file.get()); !line.empty(); line = ReadLine(file.get())) {
    absl::StatusOr<Link> next = FollowChain(last, line);
    if (next.ok() && head && next->number == head->number && next->hash != head->hash) {
      next = DataLoss("is not the entry that the site wrote");
    }
    if (!next.ok()) {
      return Error(next.status().code(), "line ", last.number + 1, " of ", name, " ",
                   next.status().message());
    }
    last = *std::move(next);
  }
  if (std::ferror(file.get()) != 0) return FileFailure("read", path_, errno);
  if (!head) {
    return DataLoss(Quote(head_path_.string()),
                    " is missing or damaged, so the end of the log cannot be checked");
  }
  if (last.number < head->number) {
    return DataLoss(name, " ends after line ", last.number, ", but the site wrote ", head->number);
  }
  return AuditSummary{path_.string(), last.number, last.hash};
}

}  // namespace muster::internal
