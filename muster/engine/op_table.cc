#include "muster/engine/op_table.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"

namespace muster {
namespace {

std::vector<Op::Argument> ParseArguments(absl::string_view text) {
  std::vector<Op::Argument> arguments;
  for (const absl::string_view part : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    const std::pair<std::string, std::string> halves =
        absl::StrSplit(absl::StripAsciiWhitespace(part), '*');
    arguments.push_back({halves.first, part.find('*') != absl::string_view::npos, halves.second});
  }
  return arguments;
}

}  // namespace

void OpTable::Add(std::string name, std::string_view signature, KernelFactory factory,
                  const OpTraits& traits) {
  const std::pair<absl::string_view, absl::string_view> sides =
      absl::StrSplit(ToAbsl(signature), "->");
  const bool replaces = ops_.contains(name);
  Put(std::move(name), {ParseArguments(sides.first), ParseArguments(sides.second), traits,
                        std::move(factory), replaces});
}

void OpTable::Put(std::string name, Op op) { ops_[std::move(name)] = std::move(op); }

void OpTable::Add(std::string name, std::string_view signature, Kernel kernel,
                  const OpTraits& traits) {
  Add(
      std::move(name), signature,
      [kernel = std::move(kernel)](NodeInfo&) -> absl::StatusOr<Kernel> { return kernel; }, traits);
}

void OpTable::Add(std::string name, std::string_view signature, KernelFactory factory,
                  OpEffect effect) {
  Add(std::move(name), signature, std::move(factory), OpTraits{.effect = effect});
}

void OpTable::Add(std::string name, std::string_view signature, Kernel kernel, OpEffect effect) {
  Add(std::move(name), signature, std::move(kernel), OpTraits{.effect = effect});
}

const Op* OpTable::Find(std::string_view name) const {
  const auto found = ops_.find(name);
  return found == ops_.end() ? nullptr : &found->second;
}

const OpTraits& OpTable::TraitsOf(std::string_view name) const {
  static constexpr OpTraits kUnknown = {.effect = OpEffect::kStateful};
  const Op* const op = Find(name);
  return op != nullptr ? op->traits : kUnknown;
}

bool OpTable::IsReplaced(std::string_view name) const {
  const Op* const op = Find(name);
  return op != nullptr && op->replaces;
}

std::vector<std::string> OpTable::Names() const {
  std::vector<std::string> names;
  for (const auto& [name, op] : ops_) {
    if (!name.starts_with("_Muster")) names.push_back(name);
  }
  return names;
}

}  // namespace muster
