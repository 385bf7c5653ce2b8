// What a served function takes and gives.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/types/type.h"

namespace muster::serving {

// Plain data.
struct Signature {
  // Reads what ToString writes. Fails with INVALID_ARGUMENT.
  static absl::StatusOr<Signature> Parse(std::string_view text);

  // As in "(x=float32[8,4],int32[8]) -> <int32[8],str[8]>". One that returns nothing has no
  // arrow, so "()" takes nothing and returns nothing.
  std::string ToString() const;

  // A tuple, with an element for each argument. Calls give them by position.
  Type parameters;
  std::optional<Type> result;
};

struct FunctionInfo {
  // The signature of a call that is one row of a batch, whose tensors lack the leading dimension.
  // Of a function that is not batched, `signature` itself.
  Signature RowSignature() const;

  std::string name;
  Signature signature;
  int64_t batch_size = 0;  // 0 if the function is not batched.
};

}  // namespace muster::serving
