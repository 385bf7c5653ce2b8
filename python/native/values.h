// Python objects to and from values; docs/reference/python.md has the table. All of these need the
// GIL, and may throw what users' objects raise.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "arrays.h"
#include "muster/engine/engine_options.h"
#include "muster/values/value.h"

namespace muster::python {

struct ToValueOptions {
  // What errors call the object, as in "arg.a[0] does not fit the type int32: it is NoneType".
  std::string_view name = "arg";

  // Whether a tensor must have the shape that its type says, besides the dtype.
  bool check_shapes = true;

  // Arrays are borrowed unless this is set. Set it if the value is used after Python has gone on,
  // and so may have written to them.
  bool copy = false;
};

// A value at the clients that Python only passes on, such as references to the sites' columns.
struct ClientValue {
  Value value;
};

// The object as a value of this type. Fails with INVALID_ARGUMENT, naming the part at fault.
absl::StatusOr<Value> ToValue(nb::handle object, const Type& type,
                              const ToValueOptions& options = {});

// An array, or nested tuples, mappings and dataclasses of them, with the dtypes that ToTensor
// finds. A list that starts with an array is a tuple, and any other is a tensor.
absl::StatusOr<Value> ToValue(nb::handle object, const ToValueOptions& options = {});

// A longer sequence does not become a list.
inline constexpr int64_t kMostListedElements = 1 << 20;

struct FromValueOptions {
  ArrayForm form = ArrayForm::kNumPy;

  // Computes the elements of sequences, which become lists.
  EngineOptions engine;
};

// Pass the value by std::move, and tensors that nothing else holds are not copied. Raises for a
// function, and for a sequence that fails or is too long.
nb::object FromValue(Value value, const FromValueOptions& options = {});

// The elements of a tuple, a list, a mapping, a named tuple or a dataclass.
struct Fields {
  std::vector<nb::object> elements;
  std::vector<std::string> names;  // Empty for a plain tuple or a list.
};

// Nothing for an object of any other kind.
std::optional<Fields> FieldsOf(nb::handle object);

}  // namespace muster::python
