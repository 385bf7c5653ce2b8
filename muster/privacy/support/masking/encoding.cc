#include "muster/privacy/support/masking/encoding.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <memory>
#include <utility>

#include "muster/base/status.h"
#include "muster/privacy/secure_random.h"
#include "muster/privacy/support/masking/fields.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {
namespace {

__extension__ using Wide = __int128;
__extension__ using UnsignedWide = unsigned __int128;

// With a lower exponent, a step would be too small for a double.
constexpr int16_t kLeastExponent = -960;
constexpr int16_t kNotFinite = std::numeric_limits<double>::max_exponent + 1;

// The type in which a T is encoded.
template <typename T>
using FloatFor = std::conditional_t<std::is_same_v<T, double>, double, float>;

DType ScalarOf(DType dtype) {
  if (dtype == DType::kComplex64) return DType::kFloat32;
  return dtype == DType::kComplex128 ? DType::kFloat64 : dtype;
}

template <typename T>
std::span<const T> Scalars(const std::byte* bytes, size_t count) {
  return {reinterpret_cast<const T*>(bytes), count};
}

template <typename T>
std::span<T> MutableScalars(Tensor& tensor) {
  return {reinterpret_cast<T*>(tensor.mutable_bytes()), tensor.byte_size() / sizeof(T)};
}

template <typename T>
int16_t ExponentOf(std::span<const T> values) {
  // Magnitudes are ordered as their bits are, with infinity and NaN on top.
  using Float = FloatFor<T>;
  using Bits = std::conditional_t<std::is_same_v<Float, float>, int32_t, int64_t>;
  Bits bits = 0;
  for (const T value : values) {
    bits = std::max(bits, std::bit_cast<Bits>(std::abs(static_cast<Float>(value))));
  }
  const auto largest = std::bit_cast<Float>(bits);
  if (!std::isfinite(largest)) return kNotFinite;
  return largest == 0 ? kLeastExponent : std::max<int>(std::ilogb(largest) + 1, kLeastExponent);
}

template <typename T, typename Field>
void WriteFloats(std::span<const T> values, const Field field, size_t field_bytes, uint8_t* out) {
  for (const T value : values) {
    field.Write(static_cast<FloatFor<T>>(value), out);
    out += field_bytes;
  }
}

template <typename T, typename Field>
void ReadFloats(const uint8_t* in, const Field field, size_t field_bytes, int terms,
                std::span<T> sums) {
  for (T& sum : sums) {
    sum = static_cast<T>(field.ReadSum(in, terms));
    in += field_bytes;
  }
}

template <typename T>
void WriteIntegers(std::span<const T> values, uint8_t* out) {
  for (const T value : values) {
    const Wide above_least = Wide{value} - std::numeric_limits<T>::min();
    std::memcpy(out, &above_least, sizeof(T) + 1);
    out += sizeof(T) + 1;
  }
}

template <typename T>
absl::Status ReadIntegers(const uint8_t* in, int terms, std::span<T> sums) {
  using Limits = std::numeric_limits<T>;
  for (T& sum : sums) {
    Wide exact = 0;
    std::memcpy(&exact, in, sizeof(T) + 1);
    in += sizeof(T) + 1;
    exact += Wide{terms} * Limits::min();
    if (exact < Limits::min() || exact > Limits::max()) {
      return OutOfRange("the result of a secure sum does not fit in ", kDTypeOf<T>,
                        "; use a wider dtype");
    }
    sum = static_cast<T>(exact);
  }
  return absl::OkStatus();
}

// The plain sum of the residues would also tell how often it has passed the modulus. A random
// multiple of the modulus hides that. It has 56 bits, which leaves a byte of room for the sum.
absl::Status WriteResidues(std::span<const uint64_t> values, uint64_t modulus, uint8_t* out) {
  MUSTER_ASSIGN_OR_RETURN(const SecretKey key, SecretKey::Fresh());
  MUSTER_ASSIGN_OR_RETURN(SecureRandom random, SecureRandom::Open(key, 0));
  for (const uint64_t value : values) {
    const UnsignedWide hidden = UnsignedWide{modulus} * (random.Bits() >> 8) + value % modulus;
    std::memcpy(out, &hidden, sizeof(hidden));
    out += sizeof(hidden);
  }
  return absl::OkStatus();
}

void ReadResidues(const uint8_t* in, uint64_t modulus, std::span<uint64_t> sums) {
  for (uint64_t& sum : sums) {
    UnsignedWide hidden = 0;
    std::memcpy(&hidden, in, sizeof(hidden));
    in += sizeof(hidden);
    sum = hidden % modulus;
  }
}

}  // namespace

size_t SumEncoding::FieldBytes(DType scalar, Format format) {
  const bool is_double = scalar == DType::kFloat64;
  switch (format) {
    case Format::kInteger:
      return ElementSize(scalar) + 1;
    case Format::kModular:
      return sizeof(UnsignedWide);
    case Format::kExact:
      return is_double ? ExactField<double>::kBytes : ExactField<float>::kBytes;
    case Format::kScaled:
      break;
  }
  return is_double ? sizeof(double) : sizeof(float);
}

Addition SumEncoding::AdditionOf(const Part& part) {
  return part.format == Format::kScaled ? Addition::kWordByWord : Addition::kWithCarries;
}

Addition SumEncoding::AdditionAt(size_t integer) const {
  return integer < parts_.size() ? AdditionOf(parts_[integer]) : Addition::kWordByWord;
}

int64_t SumEncoding::WordsOf(const Part& part) {
  return (part.count * FieldBytes(part.scalar, part.format) + 7) / 8;
}

absl::StatusOr<SumEncoding> SumEncoding::For(const std::vector<Summand>& summands) {
  SumEncoding encoding;
  for (const Summand& summand : summands) {
    const std::optional<int64_t> elements = summand.shape.ElementCount();
    if (!IsNumeric(summand.dtype) || !elements || *elements > Tensor::kMaxBytes ||
        (summand.modulus != 0 && summand.dtype != DType::kUInt64)) {
      return InvalidArgument("a secure sum cannot add up ", summand.dtype, summand.shape);
    }
    Format format = IsInteger(summand.dtype) ? Format::kInteger : Format::kScaled;
    if (summand.modulus != 0) format = Format::kModular;
    const size_t count = *elements * (IsComplex(summand.dtype) ? 2 : 1);
    encoding.parts_.push_back({summand, ScalarOf(summand.dtype), count, format});
  }

  std::vector<Part*> floats;
  for (Part& part : encoding.parts_) {
    if (part.format == Format::kScaled) floats.push_back(&part);
  }
  std::ranges::stable_sort(floats, {}, &Part::count);
  size_t room = kMostExactBytes;
  for (Part* const part : floats) {
    const size_t bytes = part->count * FieldBytes(part->scalar, Format::kExact);
    if (bytes > room) continue;
    room -= bytes;
    part->format = Format::kExact;
  }

  for (Part& part : encoding.parts_) {
    if (part.format == Format::kScaled) part.exponent = encoding.scaled_parts_++;
  }
  return encoding;
}

absl::StatusOr<Exponents> SumEncoding::Measure(std::span<const Tensor> tensors) const {
  const auto matches = [](const Tensor& tensor, const Part& part) {
    return tensor.dtype() == part.summand.dtype && tensor.shape() == part.summand.shape;
  };
  if (!std::ranges::equal(tensors, parts_, matches)) {
    return InvalidArgument("the terms of a secure sum must have the dtypes and shapes of its zero");
  }
  Exponents exponents;
  for (size_t i = 0; i < parts_.size(); ++i) {
    if (parts_[i].format != Format::kScaled) continue;
    MUSTER_RETURN_IF_ERROR(Dispatch(kFloats, parts_[i].scalar, [&]<typename T>() {
      exponents.push_back(ExponentOf(Scalars<T>(tensors[i].bytes(), parts_[i].count)));
    }));
  }
  return exponents;
}

absl::StatusOr<Integers> SumEncoding::Zeros() const {
  Integers zeros;
  for (const Part& part : parts_) {
    MUSTER_ASSIGN_OR_RETURN(zeros.emplace_back(), Tensor::Zeros(DType::kUInt64, {WordsOf(part)}));
  }
  zeros.push_back(Tensor::Vector<uint64_t>({0}));
  return zeros;
}

absl::Status SumEncoding::WriteFields(const Part& part, const std::byte* scalars,
                                      const Scale& scale, uint8_t* fields) {
  if (part.format == Format::kModular) {
    return WriteResidues(Scalars<uint64_t>(scalars, part.count), part.summand.modulus, fields);
  }
  if (part.format == Format::kInteger) {
    return Dispatch(kIntegers, part.scalar,
                    [&]<typename T>() { WriteIntegers(Scalars<T>(scalars, part.count), fields); });
  }
  const size_t field_bytes = FieldBytes(part.scalar, part.format);
  return Dispatch(kFloats, part.scalar, [&]<typename T>() {
    const std::span<const T> values = Scalars<T>(scalars, part.count);
    if (part.format == Format::kExact) {
      WriteFloats(values, ExactField<FloatFor<T>>(), field_bytes, fields);
    } else if (const int exponent = scale.exponents[part.exponent]; exponent < kNotFinite) {
      WriteFloats(values, ScaledField<FloatFor<T>>(exponent, scale.sites), field_bytes, fields);
    } else {
      // The sum is an error, so it must not tell anything of the values that the fields replace.
      std::memset(fields, 0, part.count * field_bytes);
    }
  });
}

absl::StatusOr<Tensor> SumEncoding::EncodePart(const Part& part, Tensor tensor, const Scale& scale,
                                               Masks& masks) {
  const int64_t words = WordsOf(part);
  const bool in_place = part.format == Format::kScaled && tensor.unique() &&
                        tensor.byte_size() == words * sizeof(uint64_t) &&
                        ElementSize(part.scalar) == FieldBytes(part.scalar, part.format) &&
                        reinterpret_cast<uintptr_t>(tensor.bytes()) % alignof(uint64_t) == 0;
  const auto storage = std::make_shared<Tensor>();
  if (in_place) {
    std::swap(*storage, tensor);
  } else {
    MUSTER_ASSIGN_OR_RETURN(*storage, Tensor::Zeros(DType::kUInt64, {words}));
  }
  MUSTER_RETURN_IF_ERROR(WriteFields(part, in_place ? storage->bytes() : tensor.bytes(), scale,
                                     MutableScalars<uint8_t>(*storage).data()));
  masks.ApplyTo(AdditionOf(part), MutableScalars<uint64_t>(*storage));
  return Tensor::Borrow(DType::kUInt64, {words}, {storage->bytes(), storage->byte_size()}, storage);
}

absl::StatusOr<Integers> SumEncoding::Encode(std::vector<Tensor> tensors, const Scale& scale,
                                             Masks& masks) const {
  Integers integers;
  for (size_t i = 0; i < parts_.size(); ++i) {
    MUSTER_ASSIGN_OR_RETURN(integers.emplace_back(),
                            EncodePart(parts_[i], std::move(tensors[i]), scale, masks));
  }
  // The last integer is zero at every site. If it is not in the sum, the masks did not cancel.
  Tensor& check = integers.emplace_back(Tensor::Vector<uint64_t>({0}));
  masks.ApplyTo(Addition::kWordByWord, check.mutable_values<uint64_t>());
  return integers;
}

bool SumEncoding::Add(const Integers& term, Integers& sum) const {
  const auto alike = [](const Tensor& a, const Tensor& b) {
    return a.dtype() == b.dtype() && a.shape() == b.shape();
  };
  if (!std::ranges::equal(term, sum, alike)) return false;
  for (size_t i = 0; i < sum.size(); ++i) {
    AddWords(AdditionAt(i), term[i].values<uint64_t>(), sum[i].mutable_values<uint64_t>());
  }
  return true;
}

absl::StatusOr<Tensor> SumEncoding::DecodePart(const Part& part, const uint8_t* fields,
                                               const Scale& scale, int terms) {
  MUSTER_ASSIGN_OR_RETURN(Tensor sum, Tensor::Allocate(part.summand.dtype, part.summand.shape));
  const size_t field_bytes = FieldBytes(part.scalar, part.format);
  const auto read_integers = [&]<typename T>() {
    return ReadIntegers(fields, terms, MutableScalars<T>(sum));
  };
  const auto read_floats = [&]<typename T>() -> absl::Status {
    if (part.format == Format::kExact) {
      ReadFloats(fields, ExactField<FloatFor<T>>(), field_bytes, terms, MutableScalars<T>(sum));
    } else if (const int exponent = scale.exponents[part.exponent]; exponent < kNotFinite) {
      const ScaledField<FloatFor<T>> field(exponent, scale.sites);
      ReadFloats(fields, field, field_bytes, terms, MutableScalars<T>(sum));
    } else {
      return OutOfRange("a site's term of a secure sum of ", sum.TypeString(), " is not finite");
    }
    return absl::OkStatus();
  };
  if (part.format == Format::kModular) {
    ReadResidues(fields, part.summand.modulus, sum.mutable_values<uint64_t>());
  } else if (part.format == Format::kInteger) {
    MUSTER_RETURN_IF_ERROR(Dispatch(kIntegers, part.scalar, read_integers));
  } else {
    MUSTER_RETURN_IF_ERROR(Dispatch(kFloats, part.scalar, read_floats));
  }
  return sum;
}

absl::StatusOr<std::vector<absl::StatusOr<Tensor>>> SumEncoding::Decode(Integers sum,
                                                                        const Scale& scale,
                                                                        int terms,
                                                                        Masks& masks) const {
  for (size_t i = 0; i < sum.size(); ++i) {
    masks.ApplyTo(AdditionAt(i), sum[i].mutable_values<uint64_t>());
  }
  if (sum.back().scalar<uint64_t>() != 0 || scale.exponents.size() != scaled_parts_) {
    return Error(absl::StatusCode::kDataLoss,
                 "the masks of a secure sum did not cancel, so a site broke the protocol");
  }
  std::vector<absl::StatusOr<Tensor>> tensors;
  for (size_t i = 0; i < parts_.size(); ++i) {
    const auto* const fields = reinterpret_cast<const uint8_t*>(sum[i].bytes());
    tensors.push_back(DecodePart(parts_[i], fields, scale, terms));
  }
  return tensors;
}

}  // namespace muster::internal
