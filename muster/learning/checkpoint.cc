// A checkpoint is a file named round-N.checkpoint. It has two lines of text and then a Value
// message:
//
//   muster checkpoint 1
//   <a digest of the format's number and the message>
//   <round=int64,settings=<NAME=str,...>,state=...>
#include "muster/learning/checkpoint.h"

#include <unistd.h>

#include <cerrno>
#include <map>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "muster/base/status.h"
#include "muster/base/support/files/file_system.h"
#include "muster/base/support/log.h"
#include "muster/learning/support/outputs.h"
#include "muster/serialization/wire.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

constexpr int kFormat = 1;
constexpr std::string_view kMagic = "muster checkpoint ";
constexpr std::string_view kUnfinished = "unfinished.tmp";
constexpr std::string_view kLedger = "privacy.ledger";

using NewestFirst = std::map<int64_t, fs::path, std::greater<>>;

std::optional<int64_t> RoundInName(std::string_view name) {
  absl::string_view digits = ToAbsl(name);
  int64_t round = 0;
  const bool matches = absl::ConsumePrefix(&digits, "round-") &&
                       absl::ConsumeSuffix(&digits, ".checkpoint") &&
                       absl::SimpleAtoi(digits, &round);
  return matches ? std::optional(round) : std::nullopt;
}

absl::StatusOr<NewestFirst> ListCheckpoints(const fs::path& folder) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<fs::path> entries, internal::ListFolder(folder));
  NewestFirst found;
  for (const fs::path& entry : entries) {
    if (const auto round = RoundInName(entry.filename().string())) found[*round] = entry;
  }
  return found;
}

// Every format has this second line, so that a later one can be told from damage.
std::string Checksum(int format, std::string_view message) {
  return Digest::Of(Concat(format, " ", Digest::Of(message, HashFunction::kXxh3)),
                    HashFunction::kXxh3)
      .ToString();
}

std::string_view TakeLine(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(text.size(), line.size() + 1));
  return line;
}

bool IsScalar(const Value* value, DType dtype) {
  return value != nullptr && value->is_tensor() && value->tensor().dtype() == dtype &&
         value->tensor().rank() == 0;
}

absl::StatusOr<internal::StoredCheckpoint> Decode(std::string_view bytes) {
  const std::string_view title = TakeLine(bytes);
  const std::string_view digest = TakeLine(bytes);
  int format = 0;
  if (!title.starts_with(kMagic) ||
      !absl::SimpleAtoi(ToAbsl(title.substr(kMagic.size())), &format) ||
      digest != Checksum(format, bytes)) {
    return absl::DataLossError("its digest does not match");
  }
  if (format != kFormat) {
    return FailedPrecondition("it is in format ", format, ", and this Muster reads format ",
                              kFormat);
  }
  absl::StatusOr<Value> record = ParseValue(bytes);
  if (!record.ok() || !record->is_tuple() || !IsScalar(record->Find("round"), DType::kInt64) ||
      record->Find("settings") == nullptr || !record->Find("settings")->is_tuple() ||
      record->Find("state") == nullptr) {
    return absl::DataLossError("it does not hold a round, settings and a state");
  }
  internal::StoredCheckpoint stored{
      {record->Find("round")->tensor().scalar<int64_t>(), *record->Find("state")}};
  const Value& settings = *record->Find("settings");
  for (size_t i = 0; i < settings.elements().size(); ++i) {
    if (!IsScalar(&settings[i], DType::kString)) return absl::DataLossError("a setting is no text");
    stored.settings.emplace_back(settings.names()[i], settings[i].tensor().scalar<std::string>());
  }
  return stored;
}

absl::Status CompareSettings(const CheckpointFolder::Settings& saved,
                             const CheckpointFolder::Settings& settings) {
  constexpr auto kName = &CheckpointFolder::Settings::value_type::first;
  for (const auto& [name, value] : saved) {
    if (!value.empty() && std::ranges::find(settings, name, kName) == settings.end()) {
      return FailedPrecondition("it was made with a further setting, ", Quote(name));
    }
  }
  for (const auto& [name, now] : settings) {
    const auto then = std::ranges::find(saved, name, kName);
    if (then == saved.end()) {
      if (now.empty()) continue;
      return FailedPrecondition("it was made without the setting ", Quote(name));
    }
    if (then->second != now) {
      return FailedPrecondition("it was made with ", name, " ", Quote(then->second), ", not ",
                                Quote(now));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Checkpoint> LoadFile(const fs::path& path,
                                    const CheckpointFolder::Settings& settings) {
  MUSTER_ASSIGN_OR_RETURN(const std::string bytes, internal::ReadWholeFile(path));
  MUSTER_ASSIGN_OR_RETURN(internal::StoredCheckpoint stored, Decode(bytes));
  MUSTER_RETURN_IF_ERROR(CompareSettings(stored.settings, settings));
  return std::move(stored.checkpoint);
}

// The folder is locked, so one name serves for every unfinished checkpoint.
absl::Status SaveFile(const fs::path& path, const CheckpointFolder::Settings& settings,
                      const Checkpoint& checkpoint) {
  std::vector<std::string> names;
  std::vector<Value> values;
  for (const auto& [name, value] : settings) {
    names.push_back(name);
    values.emplace_back(value);
  }
  MUSTER_ASSIGN_OR_RETURN(
      const std::string message,
      SerializeValue(Value::Tuple({checkpoint.round, Value::Tuple(values, names), checkpoint.state},
                                  {"round", "settings", "state"})));
  MUSTER_ASSIGN_OR_RETURN(internal::OutputFile file,
                          internal::OutputFile::Create(path, kUnfinished));
  file.Write(Concat(kMagic, kFormat, "\n", Checksum(kFormat, message), "\n"));
  file.Write(message);
  return std::move(file).Commit(internal::Durability::kOnDisk);
}

}  // namespace

bool internal::IsCheckpointName(std::string_view name) {
  return name == kUnfinished || name == kLedger || name == kClientStatesFile || RoundInName(name);
}

bool internal::LooksLikeCheckpoint(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) {
    return !ListCheckpoints(path).value_or(NewestFirst()).empty();
  }
  return ReadStartOfFile(path, kMagic.size()) == kMagic;
}

Value internal::AttachmentInCheckpoints(const fs::path& folder) {
  for (const auto& [round, file] : ListCheckpoints(folder).value_or(NewestFirst())) {
    const absl::StatusOr<StoredCheckpoint> stored = ReadCheckpoint(file);
    if (!stored.ok() || !stored->checkpoint.state.is_tuple()) continue;
    if (const Value* const attachment = stored->checkpoint.state.Find("attachment"))
      return *attachment;
  }
  return {};
}

absl::StatusOr<internal::StoredCheckpoint> internal::ReadCheckpoint(const fs::path& path) {
  const NewestFirst in_folder = ListCheckpoints(path).value_or(NewestFirst());
  const fs::path file = in_folder.empty() ? path : in_folder.begin()->second;
  MUSTER_ASSIGN_OR_RETURN(const std::string bytes, ReadWholeFile(file));
  absl::StatusOr<StoredCheckpoint> stored = Decode(bytes);
  if (stored.ok()) return stored;
  return Error(stored.status().code(), "cannot read the checkpoint ", Quote(file.string()), ": ",
               stored.status().message());
}

struct CheckpointFolder::State {
  fs::path path;
  Settings settings;
  internal::FolderLock lock;
};

absl::StatusOr<CheckpointFolder> CheckpointFolder::Open(const std::string& path,
                                                        Settings settings) {
  MUSTER_RETURN_IF_ERROR(internal::MakeFolder(path));
  MUSTER_ASSIGN_OR_RETURN(internal::FolderLock lock,
                          internal::LockFolder(path, "another run is using the checkpoints in"));
  if (access(path.c_str(), W_OK) != 0) return internal::FileFailure("write in", path, errno);
  return CheckpointFolder(
      std::make_shared<const State>(State{path, std::move(settings), std::move(lock)}));
}

absl::StatusOr<std::optional<Checkpoint>> CheckpointFolder::Load() const {
  MUSTER_ASSIGN_OR_RETURN(const NewestFirst files, ListCheckpoints(state_->path));
  std::vector<std::string> damaged;
  for (const auto& [round, path] : files) {
    absl::StatusOr<Checkpoint> checkpoint = LoadFile(path, state_->settings);
    if (absl::IsDataLoss(checkpoint.status())) {
      damaged.push_back(Quote(path.string()));
      continue;
    }
    if (!checkpoint.ok()) {
      return Error(checkpoint.status().code(), "cannot resume from ", Quote(path.string()), ": ",
                   checkpoint.status().message());
    }
    if (!damaged.empty()) {
      internal::LogWarning("the checkpoint ", Join(damaged, " and "),
                           " is damaged; falling back to round ", checkpoint->round);
    }
    return *std::move(checkpoint);
  }
  if (damaged.empty()) return std::nullopt;
  return Error(absl::StatusCode::kDataLoss, "every checkpoint is damaged; to start afresh, delete ",
               Join(damaged, " and "));
}

absl::Status CheckpointFolder::Save(const Checkpoint& checkpoint) const {
  if (checkpoint.round < 0) return InvalidArgument("cannot save round ", checkpoint.round);
  const fs::path path = state_->path / absl::StrFormat("round-%06d.checkpoint", checkpoint.round);
  MUSTER_RETURN_IF_ERROR(Annotate(SaveFile(path, state_->settings, checkpoint),
                                  "saving the checkpoint of round ", checkpoint.round));

  // Keep this one and the one before it. A later one is damaged, or was saved before the run went
  // back to an earlier round.
  MUSTER_ASSIGN_OR_RETURN(NewestFirst others, ListCheckpoints(state_->path));
  const auto before = others.upper_bound(checkpoint.round);
  if (before != others.end()) others.erase(before);
  others.erase(checkpoint.round);
  for (const auto& [round, other] : others) unlink(other.c_str());
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Value>> CheckpointFolder::LoadLedger() const {
  const fs::path path = state_->path / kLedger;
  if (access(path.c_str(), F_OK) != 0 && errno == ENOENT) return std::nullopt;
  absl::StatusOr<Checkpoint> stored = LoadFile(path, state_->settings);
  if (stored.ok()) return std::move(stored->state);
  return Error(stored.status().code(), "cannot resume from ", Quote(path.string()), ": ",
               stored.status().message());
}

absl::Status CheckpointFolder::SaveLedger(const Value& ledger) const {
  return Annotate(SaveFile(state_->path / kLedger, state_->settings, {.state = ledger}),
                  "saving the privacy ledger");
}

}  // namespace muster
