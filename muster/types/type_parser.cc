#include <charconv>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "muster/base/limits.h"
#include "muster/base/status.h"
#include "muster/base/support/nearest_name.h"
#include "muster/types/type.h"

namespace muster {
namespace {

std::string NearestDType(std::string_view name) {
  // C++'s names are far in spelling from ours, or as near to another width.
  if (name == "float") return "float32";
  if (name == "double") return "float64";
  if (name == "half") return "float16";
  if (name == "int") return "int32";
  if (name == "long") return "int64";
  std::vector<std::string> names;
  for (const DType dtype : kValueDTypes) names.emplace_back(ToString(dtype));
  return internal::NearestName(name, names);
}

class TypeParser {
 public:
  explicit TypeParser(std::string_view text) : text_(text) {}

  absl::StatusOr<Type> ParseWhole() {
    MUSTER_ASSIGN_OR_RETURN(Type type, ParseType(1));
    SkipSpaces();
    if (at_ != text_.size()) return Expected("the end");
    MUSTER_RETURN_IF_ERROR(type.Validate());
    return type;
  }

 private:
  absl::StatusOr<Type> ParseType(int depth) {
    if (depth > GetLimits().max_nesting) {
      return InvalidArgument("a type nests deeper than ", GetLimits().max_nesting,
                             " levels (max-nesting)");
    }
    MUSTER_ASSIGN_OR_RETURN(Type type, ParseWithoutSuffix(depth));
    if (Take("*")) type = Type::Sequence(std::move(type));
    if (!Take("@")) return type;
    MUSTER_ASSIGN_OR_RETURN(const Placement placement, ParsePlacement());
    return Type::Federated(std::move(type), placement, /*all_equal=*/true);
  }

  absl::StatusOr<Type> ParseWithoutSuffix(int depth) {
    if (Take("<")) return ParseTuple(depth);
    if (Take("(")) return ParseFunction(depth);
    if (Take("{")) {
      MUSTER_ASSIGN_OR_RETURN(Type member, ParseType(depth + 1));
      MUSTER_RETURN_IF_ERROR(Expect({"}", "@"}));
      MUSTER_ASSIGN_OR_RETURN(const Placement placement, ParsePlacement());
      return Type::Federated(std::move(member), placement, /*all_equal=*/false);
    }
    if (Take("placement")) return Type::OfPlacements();
    return ParseTensor();
  }

  absl::StatusOr<Type> ParseTuple(int depth) {
    std::vector<Type> elements;
    std::vector<std::string> names;
    while (!Take(">")) {
      if (!elements.empty() && !Take(",")) return Expected("',' or '>'");
      names.emplace_back(TakeName());
      MUSTER_ASSIGN_OR_RETURN(elements.emplace_back(), ParseType(depth + 1));
    }
    return Type::Tuple(std::move(elements), std::move(names));
  }

  absl::StatusOr<Type> ParseFunction(int depth) {
    std::optional<Type> parameter;
    if (!Take("->")) {
      MUSTER_ASSIGN_OR_RETURN(parameter, ParseType(depth + 1));
      MUSTER_RETURN_IF_ERROR(Expect({"->"}));
    }
    MUSTER_ASSIGN_OR_RETURN(Type result, ParseType(depth + 1));
    MUSTER_RETURN_IF_ERROR(Expect({")"}));
    return Type::Function(std::move(parameter), std::move(result));
  }

  absl::StatusOr<Type> ParseTensor() {
    const bool unknown_rank = Take("'");
    SkipSpaces();
    size_t end = at_;
    while (end < text_.size() && absl::ascii_isalnum(text_[end])) ++end;
    const std::string_view name = text_.substr(at_, end - at_);
    const std::optional<DType> dtype = ParseDType(name);
    if (!dtype) return Expected("a type", NearestDType(name));
    at_ = end;
    if (unknown_rank) {
      MUSTER_RETURN_IF_ERROR(Expect({"'", "(", "shape", "=", "None", ")"}));
      return Type::Tensor(*dtype, PartialShape::UnknownRank());
    }
    Shape sizes;
    if (!Take("[")) return Type::Tensor(*dtype);
    while (!Take("]")) {
      if (!sizes.empty() && !Take(",")) return Expected("',' or ']'");
      MUSTER_ASSIGN_OR_RETURN(sizes.emplace_back(), ParseSize());
    }
    return Type::Tensor(*dtype, sizes);
  }

  absl::StatusOr<int64_t> ParseSize() {
    if (Take("?")) return PartialShape::kUnknown;
    int64_t size = 0;
    const auto [end, error] =
        std::from_chars(text_.data() + at_, text_.data() + text_.size(), size);
    if (error != std::errc() || size < 0) return Expected("a size or '?'");
    at_ = end - text_.data();
    return size;
  }

  absl::StatusOr<Placement> ParsePlacement() {
    if (Take("SERVER")) return Placement::kServer;
    if (Take("CLIENTS")) return Placement::kClients;
    return Expected("SERVER or CLIENTS");
  }

  // The "name=" before a tuple's element, if there is one.
  std::string_view TakeName() {
    const size_t end = text_.find_first_of("=,<>(){}[]'", at_);
    if (end == std::string_view::npos || text_[end] != '=') return "";
    const auto name = FromAbsl(absl::StripAsciiWhitespace(ToAbsl(text_.substr(at_, end - at_))));
    if (!name.empty()) at_ = end + 1;
    return name;
  }

  void SkipSpaces() {
    while (at_ < text_.size() && absl::ascii_isspace(text_[at_])) ++at_;
  }

  bool Take(std::string_view token) {
    SkipSpaces();
    if (!text_.substr(at_).starts_with(token)) return false;
    at_ += token.size();
    return true;
  }

  absl::Status Expect(std::initializer_list<std::string_view> tokens) {
    for (const std::string_view token : tokens) {
      if (!Take(token)) return Expected(Quote(token));
    }
    return absl::OkStatus();
  }

  absl::Status Expected(std::string_view what, std::string_view nearest = "") const {
    return InvalidArgument("expected ", what, " at position ", at_ + 1, " of the type ",
                           Quote(text_),
                           nearest.empty() ? "" : Concat("; did you mean ", nearest, "?"));
  }

  const std::string_view text_;
  size_t at_ = 0;
};

}  // namespace

absl::StatusOr<Type> Type::Parse(std::string_view text) { return TypeParser(text).ParseWhole(); }

}  // namespace muster
