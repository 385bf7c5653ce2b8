#include "muster/types/device_name.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "absl/strings/ascii.h"
#include "muster/base/status.h"

namespace muster {
namespace {

bool Consume(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool ReadPart(std::string_view text, std::optional<int>& number) {
  number.reset();
  if (text == "*") return true;
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number.emplace());
  return error == std::errc() && stop == end && text.front() != '-';
}

bool ReadPart(std::string_view text, std::optional<std::string>& word) {
  word.reset();
  if (text == "*") return true;
  word = text;
  return !text.empty() && absl::ascii_isalpha(text.front()) &&
         std::ranges::all_of(text, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

// What lies between two slashes.
bool ReadSegment(std::string_view text, DeviceName& name) {
  if (Consume(text, "job:")) return ReadPart(text, name.job);
  if (Consume(text, "replica:")) return ReadPart(text, name.replica);
  if (Consume(text, "task:")) return ReadPart(text, name.task);
  const bool legacy = !Consume(text, "device:");
  const size_t colon = text.find(':');
  if (!ReadPart(text.substr(0, colon), name.type)) return false;
  if (name.type == "cpu" || name.type == "gpu") absl::AsciiStrToUpper(&*name.type);
  if (colon == std::string_view::npos) return !legacy;
  if (legacy && name.type != "CPU" && name.type != "GPU") return false;
  return ReadPart(text.substr(colon + 1), name.index);
}

template <typename T>
const std::optional<T>& Either(const std::optional<T>& first, const std::optional<T>& second) {
  return first ? first : second;
}

}  // namespace

absl::StatusOr<DeviceName> DeviceName::Parse(std::string_view text) {
  DeviceName name;
  std::string_view rest = text;
  if (rest == "/") return name;
  // TensorFlow's Python client also writes a name without its first slash.
  for (Consume(rest, "/"); !rest.empty(); Consume(rest, "/")) {
    const std::string_view segment = rest.substr(0, rest.find('/'));
    if (!ReadSegment(segment, name)) {
      return InvalidArgument("the device name ", Quote(text), " is malformed at ", Quote(segment),
                             "; expected parts of /job:NAME/replica:N/task:N/device:CPU:N");
    }
    rest.remove_prefix(segment.size());
  }
  return name;
}

DeviceName DeviceName::Cpu(std::string job, int task, int index) {
  return {.job = std::move(job), .replica = 0, .task = task, .type = "CPU", .index = index};
}

bool DeviceName::Matches(const DeviceName& device) const { return FilledFrom(device) == device; }

DeviceName DeviceName::FilledFrom(const DeviceName& defaults) const {
  return {Either(job, defaults.job), Either(replica, defaults.replica), Either(task, defaults.task),
          Either(type, defaults.type), Either(index, defaults.index)};
}

std::optional<DeviceName> DeviceName::MergedWith(const DeviceName& other) const {
  DeviceName merged = FilledFrom(other);
  if (!other.Matches(merged)) return std::nullopt;
  return merged;
}

std::string DeviceName::ToString() const {
  std::string text;
  if (job) text += Concat("/job:", *job);
  if (replica) text += Concat("/replica:", *replica);
  if (task) text += Concat("/task:", *task);
  if (type || index)
    text += Concat("/device:", type.value_or("*"), ":", index ? Concat(*index) : "*");
  return text;
}

}  // namespace muster
