#include "muster/learning/experiment.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "muster/base/status.h"

namespace muster {
namespace {

using Factor = std::function<double(int64_t round)>;

// Null if the text is no schedule.
Factor ParseFactor(absl::string_view text) {
  const std::vector<absl::string_view> words =
      absl::StrSplit(absl::StripAsciiWhitespace(text), ':');
  std::vector<double> numbers;
  for (size_t i = 1; i < words.size(); ++i) {
    double& number = numbers.emplace_back();
    if (!absl::SimpleAtod(words[i], &number) || !std::isfinite(number) || number <= 0)
      return nullptr;
  }
  const auto is = [&](absl::string_view name, size_t count) {
    return words[0] == name && numbers.size() == count;
  };
  const double n = numbers.empty() ? 0 : numbers[0];
  const auto done = [](int64_t round) { return static_cast<double>(round - 1); };
  const auto progress = [=](int64_t round) { return std::min(done(round) / n, 1.0); };
  if (is("exponential", 1)) return [=](int64_t round) { return std::pow(n, done(round)); };
  if (is("step", 2)) {
    return [=](int64_t round) { return std::pow(numbers[1], std::floor(done(round) / n)); };
  }
  if (is("cosine", 1)) {
    return [=](int64_t round) { return (1 + std::cos(std::numbers::pi * progress(round))) / 2; };
  }
  if (is("linear", 1)) return [=](int64_t round) { return 1 - progress(round); };
  if (is("warmup", 1)) return [=](int64_t round) { return progress(round + 1); };
  return nullptr;
}

}  // namespace

absl::StatusOr<Attack::Kind> Attack::ParseKind(std::string_view name) {
  if (name == "signs") return Kind::kFlipSigns;
  if (name == "labels") return Kind::kFlipLabels;
  return InvalidArgument("an attack flips signs or labels, not ", Quote(name));
}

absl::StatusOr<Schedule> ParseSchedule(std::string_view text) {
  std::vector<Factor> factors;
  for (const absl::string_view part : absl::StrSplit(ToAbsl(text), ',')) {
    if (factors.emplace_back(ParseFactor(part))) continue;
    return InvalidArgument(
        "a schedule is exponential:FACTOR, step:ROUNDS:FACTOR, cosine:ROUNDS, "
        "linear:ROUNDS or warmup:ROUNDS, with numbers above 0, and not ",
        Quote(FromAbsl(part)));
  }
  return Schedule([factors](int64_t round) {
    double product = 1;
    for (const Factor& factor : factors) product *= factor(round);
    return product;
  });
}

absl::StatusOr<Target> Target::Parse(std::string_view text) {
  const size_t sign = std::min(text.find(">="), text.find("<="));
  Target target;
  if (sign != std::string_view::npos) {
    target.figure = std::string(absl::StripAsciiWhitespace(ToAbsl(text.substr(0, sign))));
    target.at_most = text[sign] == '<';
  }
  if (target.figure.empty() || !absl::SimpleAtod(ToAbsl(text.substr(sign + 2)), &target.value) ||
      !std::isfinite(target.value)) {
    return InvalidArgument("a target is written as accuracy>=0.9 or test_loss<=0.3, not ",
                           Quote(text));
  }
  return target;
}

bool Target::IsReachedBy(const RoundSummary& summary) const {
  const std::optional<double> found = FindFigure(summary.figures, figure);
  return found && (at_most ? *found <= value : *found >= value);
}

}  // namespace muster
