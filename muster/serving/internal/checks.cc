#include "muster/serving/internal/checks.h"

#include <algorithm>
#include <utility>

#include "muster/base/status.h"
#include "muster/serving/batching/rows.h"
#include "muster/serving/internal/position.h"

namespace muster::serving::internal {
namespace {

// Checks that each tensor has the leading size `rows`, which the first to state one sets.
absl::Status AgreeOnRows(const Type& type, const Position& position, bool may_lack_rank,
                         std::optional<int64_t>& rows) {
  if (type.is_tuple()) {
    for (size_t i = 0; i < type.elements().size(); ++i) {
      MUSTER_RETURN_IF_ERROR(
          AgreeOnRows(type.elements()[i], position.Element(i), may_lack_rank, rows));
    }
    return absl::OkStatus();
  }
  if (!type.is_tensor()) return InvalidArgument(position, " is ", type, ", and not a tensor");
  if (!type.shape().has_rank()) {
    return may_lack_rank ? absl::OkStatus() : InvalidArgument(position, " has an unknown rank");
  }
  if (type.shape().sizes().empty()) return InvalidArgument(position, " has rank 0");
  const int64_t leading = type.shape().sizes()[0];
  if (leading == PartialShape::kUnknown) return absl::OkStatus();
  if (!rows) rows = leading;
  if (leading == *rows) return absl::OkStatus();
  return InvalidArgument(position, " has the leading size ", leading, ", and not ", *rows);
}

absl::StatusOr<int64_t> BatchSizeOf(const Signature& signature, std::optional<int64_t> given) {
  const std::vector<Type> leaves = signature.parameters.Leaves();
  if (leaves.empty()) return InvalidArgument("it has no arguments to gather");
  std::optional<int64_t> rows = given;
  MUSTER_RETURN_IF_ERROR(AgreeOnRows(signature.parameters, Position("arg"), false, rows));
  const auto is_open = [](const Type& leaf) {
    return leaf.shape().sizes()[0] == PartialShape::kUnknown;
  };
  if (!given && std::ranges::any_of(leaves, is_open)) {
    return InvalidArgument("an argument's leading size is unknown, and no batch size is given");
  }
  if (*rows < 1) return InvalidArgument("a batch cannot have ", *rows, " rows");
  if (signature.result) {
    MUSTER_RETURN_IF_ERROR(AgreeOnRows(*signature.result, Position("result"), true, rows));
  }
  return *rows;
}

bool HasNames(const Type& type) {
  return type.is_tuple() ? type.names().any() || std::ranges::any_of(type.elements(), HasNames)
                         : !type.is_tensor();
}

std::string Describe(const Value& value) {
  if (value.is_tuple()) return Concat("a tuple of ", value.elements().size());
  const absl::StatusOr<Type> type = value.GetType();
  return type.ok() ? type->ToString() : "an untyped value";
}

// `whole` is the type that the tensor would have in a whole batch, if it is meant as a part of one.
absl::Status CheckTensor(const Tensor& tensor, const Type& type, const Type* whole,
                         const Position& position) {
  if (tensor.dtype() != type.dtype()) {
    return InvalidArgument(position, " must have dtype ", type.dtype(), ", but has ",
                           tensor.dtype());
  }
  if (type.shape().Accepts(tensor.shape())) return absl::OkStatus();
  const std::string other = whole ? Concat(" (or ", whole->shape(), " in a whole batch)") : "";
  const int rank = type.shape().sizes().rank();
  if (tensor.rank() == rank) {
    return InvalidArgument(position, " must have shape ", type.shape(), other, ", but has ",
                           tensor.shape());
  }
  return InvalidArgument(position, " must have rank ", rank, " and shape ", type.shape(), other,
                         ", but has rank ", tensor.rank(), " and shape ", tensor.shape());
}

absl::Status Check(const Value& value, const Type& type, const Type* whole,
                   const Position& position) {
  if (type.is_tensor() && value.is_tensor()) {
    return CheckTensor(value.tensor(), type, whole, position);
  }
  if (!type.is_tensor() && !type.is_tuple()) return Annotate(value.CheckType(type), position);
  if (type.is_tensor() || !value.is_tuple() || value.elements().size() != type.elements().size()) {
    return InvalidArgument(position, " must be ", type, ", but is ", Describe(value));
  }
  for (size_t i = 0; i < type.elements().size(); ++i) {
    const std::string_view name = value.names()[i];
    if (!name.empty() && name != type.names()[i]) {
      return InvalidArgument(position.Element(i), " must be named as in ", type, ", but is named ",
                             Quote(name));
    }
    MUSTER_RETURN_IF_ERROR(Check(value[i], type.elements()[i],
                                 whole ? &whole->elements()[i] : nullptr, position.Element(i)));
  }
  return absl::OkStatus();
}

int RankOfFirst(const Type& parameters) {
  const std::vector<Type> leaves = parameters.Leaves();
  return leaves.empty() || !leaves[0].is_tensor() ? 0 : leaves[0].shape().sizes().rank();
}

// Where the signature leaves the leading size open, a slice is also a whole call. Its caller may be
// the only one, so it joins a batch only if that cannot make it wait for ever, or fail.
bool TakesSlices(const FunctionInfo& function, const BatchPolicy& policy) {
  const Type& parameters = function.signature.parameters;
  return parameters != WithAnyRows(parameters) || (policy.max_wait != absl::InfiniteDuration() &&
                                                   policy.short_batch != ShortBatch::kPaddedTwice);
}

// Checks that every tensor has the leading size of the first.
absl::Status CheckSliceRows(const Value& value, int64_t rows, const Position& position) {
  if (value.is_tensor()) {
    if (value.tensor().dim(0) == rows) return absl::OkStatus();
    return InvalidArgument(position, " must have ", rows,
                           " rows, as the call's first tensor does, ", "but has the shape ",
                           value.tensor().shape());
  }
  for (size_t i = 0; i < value.elements().size(); ++i) {
    MUSTER_RETURN_IF_ERROR(CheckSliceRows(value[i], rows, position.Element(i)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int64_t> ChooseBatchSize(const Signature& signature, const BindOptions& options) {
  if (!signature.parameters.is_tuple()) {
    return InvalidArgument("the parameters must be a tuple, but are ", signature.parameters);
  }
  MUSTER_RETURN_IF_ERROR(signature.parameters.Validate());
  if (signature.result) MUSTER_RETURN_IF_ERROR(signature.result->Validate());
  if (options.max_wait && *options.max_wait < absl::ZeroDuration()) {
    return InvalidArgument("max_wait cannot be ", absl::FormatDuration(*options.max_wait));
  }
  if (options.batching == Batching::kOff) return 0;
  const absl::StatusOr<int64_t> size = BatchSizeOf(signature, options.batch_size);
  if (size.ok() || (options.batching == Batching::kAuto && !options.batch_size)) {
    return size.value_or(0);
  }
  return InvalidArgument("cannot batch ", signature, ": ", size.status().message());
}

ArgumentChecker::ArgumentChecker(const FunctionInfo& function, const BatchPolicy& policy)
    : function_(function),
      why_unbatched_(policy.why_not),
      row_(function.RowSignature().parameters),
      slice_(WithAnyRows(function.signature.parameters)),
      whole_rank_(RankOfFirst(function.signature.parameters)),
      takes_slices_(TakesSlices(function, policy)),
      has_names_(std::ranges::any_of(row_.elements(), HasNames)) {}

std::optional<Share> ArgumentChecker::ShareOf(const Value& arguments) const {
  if (function_.batch_size == 0) return std::nullopt;
  const Tensor* const first = FirstTensor(arguments);
  if (first == nullptr || first->rank() != whole_rank_) return Share();
  const int64_t rows = first->dim(0);
  if (!takes_slices_ || rows == 0 || rows >= function_.batch_size) return std::nullopt;
  return Share{.rows = rows, .is_slice = true};
}

absl::Status ArgumentChecker::CheckWhole(const Value& arguments) const {
  const Type& whole = function_.signature.parameters;
  const absl::Status fits = Check(arguments, whole, nullptr, Position("arg"));
  if (fits.ok() || why_unbatched_.empty()) return fits;
  const bool meant_for_batch = Check(arguments, RowType(whole), nullptr, Position("arg")).ok() ||
                               Check(arguments, slice_, nullptr, Position("arg")).ok();
  if (!meant_for_batch) return fits;
  return InvalidArgument(fits.message(), "; ", Quote(function_.name), " ", why_unbatched_);
}

absl::Status ArgumentChecker::CheckSlice(const Value& arguments, int64_t rows) const {
  MUSTER_RETURN_IF_ERROR(
      Check(arguments, slice_, &function_.signature.parameters, Position("arg")));
  return CheckSliceRows(arguments, rows, Position("arg"));
}

absl::StatusOr<std::optional<Share>> ArgumentChecker::Fit(Value& arguments) const {
  const Type& whole = function_.signature.parameters;
  const size_t count = whole.elements().size();
  if (arguments.elements().size() != count) {
    return InvalidArgument(function_.name, function_.signature, " takes ", count,
                           count == 1 ? " argument" : " arguments", ", but got ",
                           arguments.elements().size());
  }
  const std::optional<Share> share = ShareOf(arguments);
  if (!share) {
    MUSTER_RETURN_IF_ERROR(CheckWhole(arguments));
  } else if (share->is_slice) {
    MUSTER_RETURN_IF_ERROR(CheckSlice(arguments, share->rows));
  } else {
    MUSTER_RETURN_IF_ERROR(Check(arguments, row_, &whole, Position("arg")));
  }
  if (has_names_) arguments = std::move(arguments).WithNamesFrom(whole);
  return share;
}

absl::Status CheckResult(const Value& result, const std::optional<Type>& type) {
  if (type) return Check(result, *type, nullptr, Position("result"));
  if (result == Value()) return absl::OkStatus();
  return InvalidArgument("the function must return nothing, but returned ", Describe(result));
}

}  // namespace muster::serving::internal
