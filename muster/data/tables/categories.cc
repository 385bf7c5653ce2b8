// Decides which texts of a column are one category, and which stand for none.
#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "absl/strings/ascii.h"
#include "muster/base/status.h"
#include "muster/data/support/unlabelled_table.h"
#include "muster/data/tables/cells.h"
#include "muster/data/tables/columns.h"

namespace muster::internal {
namespace {

using Role = Roles::Role;

// Below this, a double holds every whole number.
constexpr double kLargestExact = 9e15;

bool IsDigits(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return absl::ascii_isdigit(c); });
}

// A text without its spacing, its final period, a whole number's notation and perhaps its case.
// Numbers sort by value, and before other texts.
struct NormalForm {
  NormalForm(std::string_view spelling, bool match_case) : text(Fold(spelling, match_case)) {
    const std::optional<double> parsed = ParseNumber(text);
    if (!parsed) {
      if (text.size() > 1 && text.ends_with('.')) text.pop_back();
      return;
    }
    number = *parsed;
    // Bare digits may be a code, in which leading zeros count.
    if (IsDigits(text) || !SymbolOf(text).empty()) return;
    if (number == std::trunc(number) && std::abs(number) < kLargestExact) {
      text = Concat(static_cast<int64_t>(number));
    }
  }

  bool is_number() const { return std::isfinite(number); }

  // Equal also for "007" and "7", and for "1.10" and "1.1".
  NormalForm ByValue() const {
    NormalForm form = *this;
    if (IsDigits(text)) {
      form.text.erase(0, std::min(text.find_first_not_of('0'), text.size() - 1));
    } else if (number != std::trunc(number) && SymbolOf(text).empty()) {
      form.text = Concat(number);
    }
    return form;
  }

  friend auto operator<=>(const NormalForm&, const NormalForm&) = default;

  double number = std::numeric_limits<double>::infinity();
  std::string text;
};

// The spellings of one category have equal keys.
std::pair<NormalForm, std::string> KeyOf(std::string_view spelling, const TableOptions& options) {
  if (options.match_case) return {{spelling, true}, Fold(spelling, true)};
  const NormalForm form(spelling, false);
  return {options.merge_spellings ? form.ByValue() : form, ""};
}

bool IsMissing(std::string_view spelling, bool among_words, const TableOptions& options) {
  const std::string folded = Fold(spelling);
  if (!(among_words ? MeansMissingText(folded) : MeansMissing(folded))) return false;
  const auto is_it = [&](const std::string& value) { return Fold(value) == folded; };
  return folded.empty() || std::ranges::none_of(options.not_missing, is_it);
}

// Whether two spellings that look alike may well mean two things: the ids "aB" and "Ab", or the
// codes "250.0" and "250". As labels, "1.0" and "1" are one number.
bool MayDiffer(std::string_view first, std::string_view second, Role role, bool declared) {
  if (role == Role::kClient) return true;
  const NormalForm form(first, false);
  if (!form.is_number()) return false;
  return role != Role::kLabel || declared || form != NormalForm(second, false);
}

// A spreadsheet exports a long number as "1.23457E+15", so ids that differed have become equal.
bool IsRoundedId(const std::string& spelling) {
  static const RE2 kRounded(R"(\d([.,]\d{1,5})?E\+[1-9]\d)");
  return RE2::FullMatch(spelling, kRounded);
}

}  // namespace

std::string CategoryKey(std::string_view text) { return NormalForm(text, false).ByValue().text; }

bool CategoryPrecedes(std::string_view first, std::string_view second) {
  return std::pair(NormalForm(first, false), first) < std::pair(NormalForm(second, false), second);
}

void CategoryBuilder::Add(std::string_view text) {
  const auto [entry, is_new] =
      index_of_spelling_.try_emplace(ToAbsl(text), static_cast<int32_t>(spellings_.size()));
  if (is_new) spellings_.push_back({std::string(text), std::ssize(rows_)});
  rows_.push_back(entry->second);
}

DataColumn CategoryBuilder::Finish(std::string name, Role role, bool declared,
                                   const TableOptions& options,
                                   std::vector<std::string>& notes) const {
  DataColumn column{.name = std::move(name), .declared = declared};
  // "None" is an answer to many questions, but it is nobody's id, and no number.
  const auto is_number = [](const Spelling& it) { return ParseNumber(it.text).has_value(); };
  const auto is_word = [&](const Spelling& it) { return !MeansMissing(it.text) && !is_number(it); };
  const bool holds_numbers = !declared && std::ranges::none_of(spellings_, is_word) &&
                             std::ranges::any_of(spellings_, is_number);
  const bool among_words = role != Role::kClient && !holds_numbers;
  std::vector<size_t> present;
  for (size_t i = 0; i < spellings_.size(); ++i) {
    if (role == Role::kClient && !declared && !column.ambiguity &&
        IsRoundedId(spellings_[i].text)) {
      column.ambiguity = {
          spellings_[i].row,
          Concat("the id ", Quote(spellings_[i].text),
                 " looks rounded by a spreadsheet, which may have joined clients; "
                 "export the ids as text, or name the column in --category-columns")};
    }
    if (!IsMissing(spellings_[i].text, among_words, options)) {
      present.push_back(i);
    } else if (column.missing_marker.empty()) {
      column.missing_marker = Fold(spellings_[i].text, /*match_case=*/true);
    }
  }
  if (!options.match_case && !options.merge_spellings) {
    FindLookalikes(present, role, column, notes);
  }

  std::map<std::pair<NormalForm, std::string>, std::vector<size_t>> groups;
  for (const size_t i : present) groups[KeyOf(spellings_[i].text, options)].push_back(i);
  std::vector<std::string>& categories = column.categories.emplace();
  std::vector<int32_t> category_of(spellings_.size(), DataColumn::kNoCategory);
  for (auto group = groups.begin(); group != groups.end(); ++group) {
    for (const size_t i : group->second) category_of[i] = static_cast<int32_t>(categories.size());
    // A number is named in its normal form, unless that would give two categories one name.
    const NormalForm& form = group->first.first;
    const bool shares_form =
        (group != groups.begin() && std::prev(group)->first.first == form) ||
        (std::next(group) != groups.end() && std::next(group)->first.first == form);
    categories.push_back(form.is_number() && !shares_form ? form.text
                                                          : spellings_[group->second[0]].text);
  }
  column.values = Tensor::Vector<int32_t>(rows_);
  for (int32_t& code : column.values.mutable_values<int32_t>()) code = category_of[code];
  return column;
}

void CategoryBuilder::FindLookalikes(std::span<const size_t> present, Role role, DataColumn& column,
                                     std::vector<std::string>& notes) const {
  std::map<NormalForm, const Spelling*> first_of_form;
  bool noted = false;
  for (const size_t i : present) {
    const Spelling& spelling = spellings_[i];
    const NormalForm form = NormalForm(spelling.text, false).ByValue();
    const auto [entry, is_new] = first_of_form.try_emplace(form, &spelling);
    const Spelling& first = *entry->second;
    if (is_new || Fold(first.text, true) == Fold(spelling.text, true)) continue;
    if (MayDiffer(first.text, spelling.text, role, column.declared)) {
      column.ambiguity = {
          spelling.row, Concat(Quote(spelling.text), " and ", Quote(first.text),
                               " above it are ambiguous, as they may be one ",
                               role == Role::kClient ? "client" : "value",
                               " or two; give --match-case for two, or --merge-spellings for one")};
      return;
    }
    if (std::exchange(noted, true)) continue;
    notes.push_back(Concat("in the column ", Quote(column.name), ", ", Quote(first.text), " and ",
                           Quote(spelling.text),
                           " count as one; --match-case would tell them apart"));
  }
}

}  // namespace muster::internal
