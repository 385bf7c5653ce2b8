#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "muster/base/status.h"
#include "muster/learning/aggregators.h"

namespace muster {
namespace {

// The numbers after a name. One that is left out, or is "auto", has its default.
using Numbers = std::array<std::optional<double>, 3>;
using Made = absl::StatusOr<SharedAggregator>;

struct Form {
  std::string_view name() const { return usage.substr(0, usage.find_first_of(":[")); }
  bool needs_number() const { return usage.substr(name().size()).starts_with(':'); }

  std::string_view usage;
  bool wraps;          // It hands its updates to the next in the list.
  bool whole_numbers;  // Its numbers are counts.
  Made (*make)(const Numbers& numbers, const SharedAggregator& inner);
};

Made Krum(const Numbers& numbers, const SharedAggregator& /*inner*/) {
  KrumOptions options;
  if (numbers[0]) options.attackers = std::llround(*numbers[0]);
  if (numbers[1]) options.selected = std::llround(*numbers[1]);
  return MakeKrum(options);
}

Made AdaptiveClipped(const Numbers& numbers, const SharedAggregator& inner) {
  ClippingOptions options{.quantile = numbers[0].value_or(0.5)};
  options.norm = numbers[1].value_or(options.norm);
  options.rate = numbers[2].value_or(options.rate);
  return MakeClipped(options, inner);
}

constexpr std::array<Form, 9> kForms = {{
    {"mean", false, false, [](const auto&, const auto&) -> Made { return MakeMean(); }},
    {"unweighted-mean", false, false,
     [](const auto&, const auto&) -> Made { return MakeMean(/*weighted=*/false); }},
    {"median", false, false, [](const auto&, const auto&) -> Made { return MakeMedian(); }},
    {"trimmed-mean:SHARE", false, false,
     [](const auto& numbers, const auto&) { return MakeTrimmedMean(*numbers[0]); }},
    {"krum[:ATTACKERS[:SELECTED]]", false, true, Krum},
    {"clipped:NORM", true, false,
     [](const auto& numbers, const auto& inner) { return MakeClipped({*numbers[0]}, inner); }},
    {"adaptive-clipped[:QUANTILE[:NORM[:RATE]]]", true, false, AdaptiveClipped},
    {"quantized[:BITS]", true, true,
     [](const auto& numbers, const auto& inner) {
       return MakeQuantized(std::llround(numbers[0].value_or(8)), inner);
     }},
    {"top-k:SHARE", true, false,
     [](const auto& numbers, const auto& inner) { return MakeTopK(*numbers[0], inner); }},
}};

std::optional<Numbers> ReadNumbers(const Form& form, std::span<const absl::string_view> texts) {
  if (std::ssize(texts) > std::ranges::count(form.usage, ':')) return std::nullopt;
  Numbers numbers;
  for (size_t i = 0; i < texts.size(); ++i) {
    if (texts[i] == "auto") continue;
    double& number = numbers[i].emplace();
    if (!absl::SimpleAtod(texts[i], &number)) return std::nullopt;
    const bool is_count = number == std::floor(number) && std::abs(number) < 1e15;
    if (form.whole_numbers && !is_count) return std::nullopt;
  }
  if (form.needs_number() && !numbers[0]) return std::nullopt;
  return numbers;
}

Made ParseOne(absl::string_view text, const SharedAggregator& inner) {
  const std::vector<absl::string_view> parts = absl::StrSplit(text, ':');
  const auto* const form = std::ranges::find(kForms, FromAbsl(parts[0]), &Form::name);
  if (form == kForms.end()) {
    std::vector<std::string_view> usages;
    for (const Form& known : kForms) usages.push_back(known.usage);
    return InvalidArgument("unknown aggregator ", Quote(FromAbsl(parts[0])), "; there are ",
                           Join(usages, ", "));
  }
  const std::optional<Numbers> numbers = ReadNumbers(*form, std::span(parts).subspan(1));
  if (!numbers) {
    return InvalidArgument("the aggregator ", Quote(FromAbsl(text)), " must have the form ",
                           form->usage, form->whole_numbers ? ", with whole numbers" : "");
  }
  if (inner != nullptr && !form->wraps) {
    return InvalidArgument(form->name(), " combines the updates, so it must be last in the list");
  }
  return form->make(*numbers, inner);
}

}  // namespace

absl::StatusOr<SharedAggregator> ParseAggregator(std::string_view text) {
  const std::vector<absl::string_view> list = absl::StrSplit(ToAbsl(text), ',');
  SharedAggregator aggregator;
  for (auto entry = list.rbegin(); entry != list.rend(); ++entry) {
    MUSTER_ASSIGN_OR_RETURN(aggregator, ParseOne(absl::StripAsciiWhitespace(*entry), aggregator));
  }
  return aggregator;
}

}  // namespace muster
