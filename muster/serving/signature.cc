#include "muster/serving/signature.h"

#include "absl/strings/ascii.h"
#include "muster/base/status.h"
#include "muster/serving/batching/rows.h"

namespace muster::serving {
namespace {

std::string_view Trim(std::string_view text) {
  return FromAbsl(absl::StripAsciiWhitespace(ToAbsl(text)));
}

// The position of the bracket that closes the one with which `text` begins.
std::optional<size_t> ClosingBracket(std::string_view text) {
  if (!text.starts_with('(')) return std::nullopt;
  int open = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '(') ++open;
    if (text[i] == ')' && --open == 0) return i;
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<Signature> Signature::Parse(std::string_view text) {
  text = Trim(text);
  const std::optional<size_t> close = ClosingBracket(text);
  const std::string_view rest = close ? Trim(text.substr(*close + 1)) : "";
  if (!close || (!rest.empty() && !rest.starts_with("->"))) {
    return InvalidArgument("expected a signature such as '(int32[8], str[8]) -> float32[8]', ",
                           "but got ", Quote(text));
  }
  Signature signature;
  MUSTER_ASSIGN_OR_RETURN(signature.parameters,
                          Type::Parse(Concat("<", text.substr(1, *close - 1), ">")));
  if (!rest.empty()) {
    MUSTER_ASSIGN_OR_RETURN(signature.result, Type::Parse(rest.substr(2)));
  }
  return signature;
}

std::string Signature::ToString() const {
  std::string text = parameters.ToString();
  if (parameters.is_tuple()) text = text.substr(1, text.size() - 2);
  return result ? Concat("(", text, ") -> ", *result) : Concat("(", text, ")");
}

Signature FunctionInfo::RowSignature() const {
  if (batch_size == 0) return signature;
  Signature row{internal::RowType(signature.parameters)};
  if (signature.result) row.result = internal::RowType(*signature.result);
  return row;
}

}  // namespace muster::serving
