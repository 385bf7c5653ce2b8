// Each tensor as one long integer, such that adding the integers adds the tensors.
//
// Each element has a field of its own, with an offset that makes it positive and with room for the
// sum over all sites. So nothing is clipped, no field overflows into the next, and the sum of the
// integers tells the sums of the fields and nothing more. A tensor has one of four formats:
//
//   integer  Exact.
//   modular  Exact, modulo the summand's modulus.
//   exact    Floats in a fixed-point field that spans their whole range. The sum is rounded once.
//   scaled   Floats as multiples of a step, which follows from the largest magnitude that any site
//            has in the tensor. With n sites an element's sum is off by at most n^2 * 2^-30 of that
//            magnitude, or n^2 * 2^-62 in float64, before it is rounded to its dtype.
//
// An exact field is large, so floating tensors are exact from the smallest up, as far as they fit
// in kMostExactBytes. That covers counts, weights and statistics, whose elements differ in scale.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/privacy/support/masking/masks.h"
#include "muster/values/tensor.h"

namespace muster::internal {

inline constexpr size_t kMostExactBytes = size_t{4} << 20;

// One of the tensors that are summed.
struct Summand {
  DType dtype = DType::kFloat32;
  Shape shape;
  uint64_t modulus = 0;  // If not zero, the dtype is uint64, and only the residue is revealed.
};

// For each scaled tensor, an e such that its magnitudes are below 2^e.
using Exponents = std::vector<int16_t>;

// What all sites must encode with alike.
struct Scale {
  Exponents exponents;  // The greatest over the sites.
  int sites = 0;        // The most terms that the sum can have: from 1 to 255.
};

// Vectors of uint64 words: one for each tensor, and then one that checks the
// masks.
using Integers = std::vector<Tensor>;

class SumEncoding {
 public:
  // Fails with INVALID_ARGUMENT for a dtype that is not a number.
  static absl::StatusOr<SumEncoding> For(const std::vector<Summand>& summands);

  // The sum of no encodings.
  absl::StatusOr<Integers> Zeros() const;

  // Fails with INVALID_ARGUMENT unless the tensors have the summands' dtypes and shapes.
  absl::StatusOr<Exponents> Measure(std::span<const Tensor> tensors) const;

  // Gives the integers with the masks applied. The tensors have passed Measure, and the scale is at
  // least theirs. A large tensor that has no other owner is overwritten, since fresh pages for its
  // integer would cost as much as all the masks.
  absl::StatusOr<Integers> Encode(std::vector<Tensor> tensors, const Scale& scale,
                                  Masks& masks) const;

  // Adds a site's integers to a sum that began as Zeros. False if they have other shapes.
  bool Add(const Integers& term, Integers& sum) const;

  // Takes over such a sum of `terms` encodings, applies the masks, and reads it. Fails with
  // DATA_LOSS if any masks are left in it. A single tensor fails with OUT_OF_RANGE if an integer's
  // sum does not fit its dtype, or if it is scaled and was not finite at some site.
  absl::StatusOr<std::vector<absl::StatusOr<Tensor>>> Decode(Integers sum, const Scale& scale,
                                                             int terms, Masks& masks) const;

 private:
  enum class Format : uint8_t { kInteger, kModular, kExact, kScaled };

  struct Part {
    Summand summand;
    DType scalar;  // A complex element is two scalars.
    size_t count;  // Of scalars.
    Format format;
    size_t exponent = 0;  // If it is scaled, its place among the exponents.
  };

  static size_t FieldBytes(DType scalar, Format format);
  static Addition AdditionOf(const Part& part);
  Addition AdditionAt(size_t integer) const;
  static int64_t WordsOf(const Part& part);
  static absl::Status WriteFields(const Part& part, const std::byte* scalars, const Scale& scale,
                                  uint8_t* fields);
  static absl::StatusOr<Tensor> EncodePart(const Part& part, Tensor tensor, const Scale& scale,
                                           Masks& masks);
  static absl::StatusOr<Tensor> DecodePart(const Part& part, const uint8_t* fields,
                                           const Scale& scale, int terms);

  std::vector<Part> parts_;
  size_t scaled_parts_ = 0;
};

}  // namespace muster::internal
