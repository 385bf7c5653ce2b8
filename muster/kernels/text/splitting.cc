// Ops that cut each string into tokens, and give them as a sparse matrix.
#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "muster/kernels/text/strings.h"
#include "muster/kernels/text/text_ops.h"

namespace muster::internal {
namespace {

using Tokens = std::vector<std::string>;
using Splitter = absl::FunctionRef<void(std::string_view text, std::string_view by, Tokens&)>;

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kWhitespace = " \t\n\v\f\r";

void SplitAtAnyOf(std::string_view text, std::string_view delimiters, bool skip_empty,
                  Tokens& tokens) {
  if (delimiters.empty() || text.empty()) {
    for (const char byte : text) tokens.emplace_back(1, byte);
    return;
  }
  for (size_t first = 0; first <= text.size();) {
    const size_t last = std::min(text.find_first_of(delimiters, first), text.size());
    if (last > first || !skip_empty) tokens.emplace_back(text.substr(first, last - first));
    first = last + 1;
  }
}

// A negative `max_splits` is no limit.
void SplitAtSeparator(std::string_view text, std::string_view separator, int64_t max_splits,
                      Tokens& tokens) {
  for (int64_t splits = 0; splits != max_splits; ++splits) {
    const size_t found = text.find(separator);
    if (found == kNowhere) break;
    tokens.emplace_back(text.substr(0, found));
    text.remove_prefix(found + separator.size());
  }
  tokens.emplace_back(text);
}

void SplitAtWhitespace(std::string_view text, int64_t max_splits, Tokens& tokens) {
  const auto skip_whitespace = [&] {
    text.remove_prefix(std::min(text.find_first_not_of(kWhitespace), text.size()));
  };
  for (int64_t splits = 0; splits != max_splits; ++splits) {
    skip_whitespace();
    if (text.empty()) return;
    text.remove_prefix(tokens.emplace_back(text.substr(0, text.find_first_of(kWhitespace))).size());
    skip_whitespace();
  }
  tokens.emplace_back(text);
}

absl::Status SplitEach(KernelContext& context, Splitter split) {
  const Tensor& input = context.input(0);
  MUSTER_RETURN_IF_ERROR(ExpectDType(input, DType::kString, "the input"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(input, 1, "the input"));
  MUSTER_ASSIGN_OR_RETURN(const std::string by,
                          ReadScalar<std::string>(context.input(1), "the delimiter"));
  Tokens tokens;
  std::vector<int64_t> indices;
  int64_t widest = 0;
  for (int64_t row = 0; row < input.size(); ++row) {
    const int64_t before = std::ssize(tokens);
    split(input.data<std::string>()[row], by, tokens);
    const int64_t width = std::ssize(tokens) - before;
    for (int64_t column = 0; column < width; ++column) indices.insert(indices.end(), {row, column});
    widest = std::max(widest, width);
  }
  context.SetOutput(2, Tensor::Vector({input.size(), widest}));
  MUSTER_RETURN_IF_ERROR(
      SetOutput(context, 0, MakeIntegers(DType::kInt64, {std::ssize(tokens), 2}, indices)));
  return SetOutput(context, 1, StringVector(std::move(tokens)));
}

absl::StatusOr<Kernel> MakeSplit(NodeInfo& node) {
  return [skip_empty = node.Get("skip_empty", true)](KernelContext& context) {
    return SplitEach(context, [&](std::string_view text, std::string_view by, Tokens& tokens) {
      SplitAtAnyOf(text, by, skip_empty, tokens);
    });
  };
}

absl::StatusOr<Kernel> MakeSplitV2(NodeInfo& node) {
  return [max_splits = node.Get<int64_t>("maxsplit", -1)](KernelContext& context) {
    return SplitEach(context, [&](std::string_view text, std::string_view by, Tokens& tokens) {
      if (by.empty()) {
        SplitAtWhitespace(text, max_splits, tokens);
      } else {
        SplitAtSeparator(text, by, max_splits, tokens);
      }
    });
  };
}

}  // namespace

void AddSplittingOps(OpTable& ops) {
  ops.Add("StringSplit", "input, delimiter -> indices, values, shape", MakeSplit,
          {.shape_from_data = true});
  ops.Add("StringSplitV2", "input, sep -> indices, values, shape", MakeSplitV2,
          {.shape_from_data = true});
}

}  // namespace muster::internal
