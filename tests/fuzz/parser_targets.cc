// Parsers of text and messages. What one accepts must be written, and read back the same.
#include <array>
#include <cstdio>
#include <cstdlib>

#include "muster/kernels/text/example_reader.h"
#include "muster/serialization/wire.h"
#include "muster/types/device_name.h"
#include "tests/fuzz/targets.h"

namespace muster::testing {
namespace {

// The first reading may normalise, so it is the two writings that must agree.
template <typename Parse, typename Write>
absl::Status RoundTrip(std::string_view input, Parse parse, Write write) {
  MUSTER_ASSIGN_OR_RETURN(const auto first, parse(input));
  const absl::StatusOr<std::string> written = write(first);
  MUSTER_RETURN_IF_ERROR(written.status());
  const auto second = parse(*written);
  if (absl::IsResourceExhausted(second.status())) return second.status();
  Expect(second.ok(), Concat("what was written can be read: ", second.status()));
  Expect(write(*second).value_or(*written) == *written, "what was written reads back the same");
  return absl::OkStatus();
}

absl::Status FuzzTypeText(std::string_view input, absl::Duration /*patience*/) {
  return RoundTrip(input, Type::Parse,
                   [](const Type& type) -> absl::StatusOr<std::string> { return type.ToString(); });
}

absl::Status FuzzTypeMessage(std::string_view input, absl::Duration /*patience*/) {
  return RoundTrip(input, ParseTypeProto, SerializeTypeProto);
}

absl::Status FuzzDeviceName(std::string_view input, absl::Duration /*patience*/) {
  MUSTER_ASSIGN_OR_RETURN(const DeviceName name, DeviceName::Parse(input));
  const absl::StatusOr<DeviceName> again = DeviceName::Parse(name.ToString());
  Expect(again.ok() && *again == name, "a device's name reads back the same");
  return absl::OkStatus();
}

absl::Status FuzzValue(std::string_view input, absl::Duration /*patience*/) {
  return RoundTrip(input, ParseValue, [](const Value& value) {
    Expect(!value.ToString().empty(), "a value can be printed");
    if (const absl::StatusOr<Type> type = value.GetType(); type.ok()) {
      Expect(value.CheckType(*type).ok(), "a value has its own type");
    }
    SerializeValue(value, Dialect::kTff85).IgnoreError();
    return SerializeValue(value);
  });
}

absl::Status FuzzComputation(std::string_view input, absl::Duration /*patience*/) {
  return RoundTrip(input, ParseComputation, SerializeComputation);
}

absl::Status FuzzGraph(std::string_view input, absl::Duration /*patience*/) {
  return RoundTrip(input, ParseGraphDef, SerializeGraphDef);
}

absl::Status FuzzExample(std::string_view input, absl::Duration /*patience*/) {
  std::array<internal::FeatureColumn, 3> columns = {
      {{"f", DType::kFloat32}, {"i", DType::kInt64}, {"s", DType::kString}}};
  MUSTER_RETURN_IF_ERROR(internal::ReadExample(input, columns));
  for (const internal::FeatureColumn& column : columns) {
    MUSTER_ASSIGN_OR_RETURN(const Tensor values, column.Values());
    Expect(column.counts.size() == 1 && values.size() == std::max<int64_t>(column.counts[0], 0),
           "a feature has as many values as were counted");
  }
  return absl::OkStatus();
}

}  // namespace

void Expect(bool holds, std::string_view promise) {
  if (holds) return;
  std::fprintf(stderr, "broken promise: %s\n", std::string(promise).c_str());
  std::abort();
}

std::vector<FuzzTarget> ParserTargets() {
  return {{"type-text", FuzzTypeText}, {"type", FuzzTypeMessage},        {"device", FuzzDeviceName},
          {"value", FuzzValue},        {"computation", FuzzComputation}, {"graph", FuzzGraph},
          {"example", FuzzExample}};
}

}  // namespace muster::testing
