#include <algorithm>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include <toml++/toml.h>

#include "absl/strings/ascii.h"
#include "muster/base/status.h"
#include "muster/base/support/escape.h"
#include "muster/base/support/files/file_system.h"
#include "muster/base/support/nearest_name.h"
#include "muster/sites/policy/sha256.h"
#include "muster/sites/site_policy.h"

namespace muster {
namespace {

// The parser recurses for each part of a dotted key, so the size also bounds its depth.
constexpr size_t kLargestFile = 16 << 10;

// Each takes the value of one key. Its error is the rest of a sentence that starts with the key.
using Setter = std::function<absl::Status(const toml::node&)>;
using Setters = std::map<std::string, Setter, std::less<>>;

Setter Flag(bool& target) {
  return [&target](const toml::node& node) {
    if (!node.is_boolean()) return InvalidArgument("must be true or false, without quotes");
    target = node.as_boolean()->get();
    return absl::OkStatus();
  };
}

Setter Count(int64_t& target) {
  return [&target](const toml::node& node) {
    // This also takes a whole number that is written as 10.0.
    const std::optional<int64_t> count = node.is_number() ? node.value<int64_t>() : std::nullopt;
    if (count.value_or(0) < 1) {
      return InvalidArgument("must be a whole number from 1 up, without quotes");
    }
    target = *count;
    return absl::OkStatus();
  };
}

Setter Positive(double& target) {
  return [&target](const toml::node& node) {
    target = node.value_or(0.0);
    return target > 0 ? absl::OkStatus()
                      : InvalidArgument("must be a number above 0, without quotes");
  };
}

Setter Digests(std::set<std::string>& target) {
  return [&target](const toml::node& node) {
    const toml::array* const list = node.as_array();
    if (list == nullptr || !std::ranges::all_of(*list, &toml::node::is_string)) {
      return InvalidArgument("must be a list of digests in quotes, as in [\"3f2a...\"]");
    }
    for (const toml::node& item : *list) {
      std::string digest = absl::AsciiStrToLower(item.as_string()->get());
      if (const absl::Status form = internal::CheckIsSha256Hex(digest); !form.ok()) {
        return InvalidArgument("is wrong: ", form.message());
      }
      target.insert(std::move(digest));
    }
    return absl::OkStatus();
  };
}

// `where` names the table in errors.
absl::Status ReadTable(const toml::table& table, std::string_view where, const Setters& setters) {
  for (const auto& [key, node] : table) {
    const std::string place = Concat("line ", key.source().begin.line, ": ", Quote(key.str()), " ");
    const auto setter = setters.find(key.str());
    if (setter == setters.end()) {
      std::vector<std::string> known;
      for (const auto& entry : setters) known.push_back(entry.first);
      const std::string nearest = internal::NearestName(key.str(), known);
      return InvalidArgument(place, "is not a setting of ", where, "; ",
                             nearest.empty() ? Concat("those are ", Join(known, ", "))
                                             : Concat("did you mean ", nearest, "?"));
    }
    if (const absl::Status status = setter->second(node); !status.ok()) {
      return InvalidArgument(place, status.message());
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<SiteNoise> ReadNoise(const toml::table& table) {
  SiteNoise noise;
  MUSTER_RETURN_IF_ERROR(ReadTable(table, "[privacy]",
                                   {{"clip", Positive(noise.clip)},
                                    {"noise_multiplier", Positive(noise.noise_multiplier)},
                                    {"epsilon", Positive(noise.epsilon)},
                                    {"delta", Positive(noise.delta)},
                                    {"exact_statistics", Flag(noise.exact_statistics)}}));
  for (const char* const key : {"clip", "noise_multiplier", "epsilon"}) {
    if (table.contains(key)) continue;
    return InvalidArgument("line ", table.source().begin.line, ": [privacy] lacks ", key);
  }
  return noise;
}

absl::StatusOr<toml::table> ParseToml(std::string_view text) try {
  if (text.size() > kLargestFile) {
    return InvalidArgument("a policy may have at most ", kLargestFile >> 10, " KiB");
  }
  if (text.find('\0') != std::string_view::npos) {
    return InvalidArgument("a policy must be text in UTF-8, and this may be UTF-16");
  }
  return toml::parse(text);
} catch (const toml::parse_error& error) {
  return InvalidArgument("line ", error.source().begin.line,
                         " is not TOML: ", internal::EscapeForOneLine(error.description()));
}

}  // namespace

absl::StatusOr<SitePolicy> SitePolicy::Read(const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(const std::string text, internal::ReadWholeFile(path));
  // A copy that failed would otherwise drop all that the policy demands.
  if (absl::StripAsciiWhitespace(text).empty()) {
    return InvalidArgument("the policy ", Quote(path), " is empty; for the defaults, give none");
  }
  absl::StatusOr<SitePolicy> policy = Parse(text);
  MUSTER_RETURN_IF_ERROR(Annotate(policy.status(), Quote(path)));
  return policy;
}

absl::StatusOr<SitePolicy> SitePolicy::Parse(std::string_view toml) {
  MUSTER_ASSIGN_OR_RETURN(const toml::table table, ParseToml(toml));
  SitePolicy policy;
  const auto is_table = [](const toml::node& node) {
    return node.is_table() ? absl::OkStatus() : InvalidArgument("must be a table: [privacy]");
  };
  MUSTER_RETURN_IF_ERROR(ReadTable(table, "a policy",
                                   {{"min_rows", Count(policy.min_rows)},
                                    {"approved", Digests(policy.approved)},
                                    {"secure_aggregation", Flag(policy.secure_aggregation)},
                                    {"error_details", Flag(policy.error_details)},
                                    {"privacy", is_table}}));
  if (const toml::table* const privacy = table.get_as<toml::table>("privacy")) {
    MUSTER_ASSIGN_OR_RETURN(policy.noise, ReadNoise(*privacy));
  }
  MUSTER_RETURN_IF_ERROR(policy.Validate());
  return policy;
}

}  // namespace muster
