// Regular expressions, which RE2 matches in linear time and bounded memory.
#include <memory>
#include <string>

#include <re2/re2.h>

#include "muster/kernels/text/strings.h"
#include "muster/kernels/text/text_ops.h"

namespace muster::internal {
namespace {

using Regex = std::shared_ptr<const RE2>;

absl::StatusOr<Regex> CompileRegex(const std::string& pattern) {
  auto regex = std::make_shared<const RE2>(pattern, RE2::Quiet);
  if (regex->ok()) return regex;
  return InvalidArgument("the pattern ", Quote(pattern), " is invalid: ", Quote(regex->error()));
}

absl::StatusOr<Regex> CompileInput(const Tensor& pattern) {
  MUSTER_ASSIGN_OR_RETURN(const auto text, ReadScalar<std::string>(pattern, "pattern"));
  return CompileRegex(text);
}

absl::Status Replace(KernelContext& context, const RE2& regex, const std::string& rewrite,
                     bool global) {
  return MapStrings(context, [&](std::string text) {
    if (global) {
      RE2::GlobalReplace(&text, regex, rewrite);
    } else {
      RE2::Replace(&text, regex, rewrite);
    }
    return text;
  });
}

absl::Status Match(KernelContext& context, const RE2& regex) {
  return MapStrings(context, [&](const std::string& text) { return RE2::FullMatch(text, regex); });
}

absl::StatusOr<Kernel> MakeStaticReplace(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const Regex regex, CompileRegex(node.Get<std::string>("pattern")));
  return [regex, rewrite = node.Get<std::string>("rewrite"),
          global = node.Get("replace_global", true)](KernelContext& context) {
    return Replace(context, *regex, rewrite, global);
  };
}

absl::StatusOr<Kernel> MakeReplace(NodeInfo& node) {
  return [global = node.Get("replace_global", true)](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(const Regex regex, CompileInput(context.input(1)));
    MUSTER_ASSIGN_OR_RETURN(const auto to, ReadScalar<std::string>(context.input(2), "rewrite"));
    return Replace(context, *regex, to, global);
  };
}

absl::StatusOr<Kernel> MakeStaticFullMatch(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const Regex regex, CompileRegex(node.Get<std::string>("pattern")));
  return [regex](KernelContext& context) { return Match(context, *regex); };
}

absl::Status FullMatch(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const Regex regex, CompileInput(context.input(1)));
  return Match(context, *regex);
}

}  // namespace

void AddRegexOps(OpTable& ops) {
  ops.Add("StaticRegexReplace", "input -> output", MakeStaticReplace, {.elementwise = true});
  ops.Add("RegexReplace", "input, pattern, rewrite -> output", MakeReplace);
  ops.Add("StaticRegexFullMatch", "input -> output", MakeStaticFullMatch);
  ops.Add("RegexFullMatch", "input, pattern -> output", FullMatch);
}

}  // namespace muster::internal
