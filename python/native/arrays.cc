#include "arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <string>
#include <thread>
#include <vector>

#include "gil.h"
#include "muster/base/status.h"
#include "numbers.h"

namespace muster::python {
namespace {

using namespace nb::literals;
using DLPackArray = nb::ndarray<nb::ro, nb::device::cpu>;

// NumPy 2 and nanobind take no more axes.
constexpr int kMostAxes = 64;

// For less work than this, letting go of the GIL would cost more than the work.
constexpr size_t kLargeBytes = size_t{1} << 20;

// Set as the module loads, and never released.
struct NumPy {
  nb::handle module;
  nb::handle ndarray;
  nb::handle generic;
  std::array<nb::handle, 24> dtypes;  // By DType; without bfloat16.
} numpy;

bool IsA(nb::handle object, nb::handle type) {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
}

absl::Status ItIs(nb::handle object) {
  return InvalidArgument("it is ", Py_TYPE(object.ptr())->tp_name);
}

void ReleaseGilFor(size_t bytes, std::optional<WithoutGil>& unlocked) {
  if (bytes >= kLargeBytes) unlocked.emplace();
}

nb::dlpack::dtype DLPackDType(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  Code code = Code::Float;
  if (IsSignedInteger(dtype)) code = Code::Int;
  if (IsUnsignedInteger(dtype)) code = Code::UInt;
  if (IsComplex(dtype)) code = Code::Complex;
  if (dtype == DType::kBool) code = Code::Bool;
  if (dtype == DType::kBFloat16) code = Code::Bfloat;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * ElementSize(dtype)), 1};
}

Shape ShapeOfArray(nb::handle array) {
  Shape shape;
  for (const nb::handle size : array.attr("shape")) shape.push_back(nb::cast<int64_t>(size));
  return shape;
}

// Copies the axes from `axis` on, and gives the end of what it wrote.
std::byte* CopyStrided(const DLPackArray& array, size_t axis, const std::byte* from,
                       std::byte* to) {
  const size_t item = array.itemsize();
  const int64_t step = array.stride(axis) * static_cast<int64_t>(item);
  for (size_t i = 0; i < array.shape(axis); ++i, from += step) {
    to = axis + 1 < array.ndim() ? CopyStrided(array, axis + 1, from, to)
                                 : std::copy_n(from, item, to);
  }
  return to;
}

bool IsContiguous(const DLPackArray& array) {
  int64_t expected = 1;
  for (size_t axis = array.ndim(); axis-- > 0;) {
    if (array.shape(axis) != 1 && array.stride(axis) != expected) return array.size() == 0;
    expected *= static_cast<int64_t>(array.shape(axis));
  }
  return true;
}

// Nothing if the object cannot export its memory, or if that is a device's.
std::optional<DLPackArray> ImportDLPack(nb::object object) {
  // PyTorch refuses a tensor that records gradients, and DLPack cannot say that one is negated.
  if (nb::hasattr(object, "resolve_neg")) {
    object = object.attr("detach")().attr("resolve_conj")().attr("resolve_neg")();
  }
  DLPackArray array;
  if (!nb::try_cast(object, array, /*convert=*/false)) return std::nullopt;
  return array;
}

absl::StatusOr<Tensor> ReadDLPack(DLPackArray array) {
  const auto* const dtype = std::ranges::find_if(
      kValueDTypes, [&](DType one) { return IsPlain(one) && DLPackDType(one) == array.dtype(); });
  if (dtype == kValueDTypes.end()) return InvalidArgument("Muster lacks its dtype");
  Shape shape(std::span(array.shape_ptr(), array.ndim()));
  const auto* const data = static_cast<const std::byte*>(array.data());
  if (IsContiguous(array)) {
    const size_t bytes = array.nbytes();
    const nb::capsule owner(new DLPackArray(std::move(array)),
                            [](void* kept) noexcept { delete static_cast<DLPackArray*>(kept); });
    return Tensor::Borrow(*dtype, std::move(shape), {data, bytes}, Share(owner));
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor copy, Tensor::Allocate(*dtype, std::move(shape)));
  std::optional<WithoutGil> unlocked;
  ReleaseGilFor(copy.byte_size(), unlocked);
  CopyStrided(array, 0, data, copy.mutable_bytes());
  return copy;
}

std::optional<DType> PlainDTypeOf(nb::handle dtype) {
  for (const DType one : kValueDTypes) {
    if (IsPlain(one) && dtype.is(numpy.dtypes[static_cast<size_t>(one)])) return one;
  }
  const std::optional<DType> named = ParseDType(nb::cast<std::string>(dtype.attr("name")));
  return named && IsPlain(*named) ? named : std::nullopt;
}

// It goes through the buffer protocol, since NumPy 1 cannot export bools, bfloat16 or a read-only
// array through DLPack.
absl::StatusOr<Tensor> ReadNumPy(nb::object array, DType dtype) {
  const nb::object own_dtype = array.attr("dtype");
  const bool is_native = nb::cast<bool>(own_dtype.attr("isnative"));
  array = numpy.module.attr("asarray")(
      array, is_native ? own_dtype : own_dtype.attr("newbyteorder")(), "C");
  Py_buffer view;
  if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_C_CONTIGUOUS) != 0) nb::raise_python_error();
  Shape shape(std::span<const int64_t>(view.shape, view.ndim));
  const std::span bytes(static_cast<const std::byte*>(view.buf), view.len);
  PyBuffer_Release(&view);
  return Tensor::Borrow(dtype, std::move(shape), bytes, Share(array));
}

nb::object AsObjects(nb::handle object) {
  return numpy.module.attr("array")(object, "dtype"_a = "object");
}

absl::StatusOr<Tensor> ReadStrings(nb::handle object) {
  const nb::object items = AsObjects(object);
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(DType::kString, ShapeOfArray(items)));
  std::string* next = out.mutable_data<std::string>();
  for (const nb::handle item : items.attr("flat")) {
    const nb::object bytes =
        nb::isinstance<nb::str>(item) ? item.attr("encode")() : nb::borrow(item);
    if (!nb::isinstance<nb::bytes>(bytes)) {
      return InvalidArgument("it holds a ", Py_TYPE(item.ptr())->tp_name);
    }
    (next++)->assign(PyBytes_AS_STRING(bytes.ptr()), PyBytes_GET_SIZE(bytes.ptr()));
  }
  return out;
}

// Nothing unless it is one of Python's own bools, ints or floats.
std::optional<Tensor> ReadNumber(nb::handle object) {
  if (PyBool_Check(object.ptr())) return Tensor::Scalar(object.is(Py_True));
  if (PyFloat_CheckExact(object.ptr())) return Tensor::Scalar(PyFloat_AS_DOUBLE(object.ptr()));
  if (!PyLong_Check(object.ptr())) return std::nullopt;
  if (int64_t number = 0; nb::try_cast(object, number)) return Tensor::Scalar(number);
  if (uint64_t number = 0; nb::try_cast(object, number)) return Tensor::Scalar(number);
  const double rounded = PyLong_AsDouble(object.ptr());
  if (PyErr_Occurred() != nullptr) nb::raise_python_error();
  // One just below the least int64 would otherwise round to it, and pass for exact.
  return Tensor::Scalar(rounded == -0x1p63 ? std::nextafter(rounded, -HUGE_VAL) : rounded);
}

// For numbers that no one dtype of NumPy's holds exactly, such as large integers beside floats.
absl::StatusOr<Tensor> ReadOneByOne(nb::handle object, DType dtype) {
  const nb::object items = AsObjects(object);
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(dtype, ShapeOfArray(items)));
  std::byte* next = out.mutable_bytes();
  for (const nb::handle item : items.attr("flat")) {
    const bool is_scalar = PyLong_Check(item.ptr()) || PyFloat_Check(item.ptr()) ||
                           PyComplex_Check(item.ptr()) || IsA(item, numpy.generic);
    if (!is_scalar) return ItIs(item);
    MUSTER_ASSIGN_OR_RETURN(const Tensor number, ToTensor(item, dtype));
    next = std::copy_n(number.bytes(), number.byte_size(), next);
  }
  return out;
}

// The tensor with the object's own dtype, or with `wanted` where it has none that Muster knows.
absl::StatusOr<Tensor> Read(nb::handle object, std::optional<DType> wanted) {
  if (std::optional<Tensor> number = ReadNumber(object)) return *std::move(number);
  if (!IsA(object, numpy.ndarray) && nb::hasattr(object, "__dlpack__")) {
    if (auto array = ImportDLPack(nb::borrow(object))) return ReadDLPack(*std::move(array));
  }
  const nb::object array = numpy.module.attr("asarray")(object);
  const nb::object own_dtype = array.attr("dtype");
  if (const std::optional<DType> dtype = PlainDTypeOf(own_dtype)) {
    const bool is_list = PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
    const bool may_be_rounded = is_list && dtype == DType::kFloat64 && wanted && IsInteger(*wanted);
    if (!may_be_rounded) return ReadNumPy(array, *dtype);
    MUSTER_ASSIGN_OR_RETURN(Tensor floats, ReadNumPy(array, *dtype));
    const auto is_exact = [](double number) { return !(std::abs(number) >= 0x1p53); };
    if (std::ranges::all_of(floats.values<double>(), is_exact)) return floats;
    return ReadOneByOne(object, *wanted);
  }
  const auto kind = nb::cast<std::string>(own_dtype.attr("kind"));
  if (kind == "O" && wanted) return ReadOneByOne(object, *wanted);
  if (kind == "O" && ShapeOfArray(array).empty()) return ItIs(array.attr("item")());
  if (kind == "O" || kind == "S" || kind == "U") return ReadStrings(object);
  return InvalidArgument("it is ", nb::str(own_dtype).c_str());
}

// Whether the object is a number of Python's own, or nested lists that start with one.
bool HoldsPlainNumbers(nb::handle object) {
  while ((PyList_Check(object.ptr()) || PyTuple_Check(object.ptr())) && nb::len(object) > 0) {
    object = PySequence_Fast_GET_ITEM(object.ptr(), 0);
  }
  return !IsArray(object) && !nb::hasattr(object, "__array__");
}

// The dtypes that the builder gives to plain numbers.
absl::StatusOr<Tensor> WithDefaultDType(Tensor tensor) {
  if (tensor.dtype() == DType::kFloat64) return CastNumbers(std::move(tensor), DType::kFloat32);
  if (tensor.dtype() == DType::kComplex128)
    return CastNumbers(std::move(tensor), DType::kComplex64);
  if (tensor.dtype() != DType::kInt64) return tensor;
  return CastNumbers(tensor, DType::kInt32).value_or(tensor);
}

nb::tuple ToTuple(const Shape& shape) {
  nb::list sizes;
  for (const int64_t size : shape) sizes.append(size);
  return nb::tuple(sizes);
}

nb::object FromStrings(const Tensor& tensor) {
  nb::list items;
  for (const std::string& text : tensor.values<std::string>()) {
    items.append(nb::bytes(text.data(), text.size()));
  }
  if (tensor.rank() == 0) return items[0];
  return AsObjects(items).attr("reshape")(ToTuple(tensor.shape()));
}

nb::object NumPyDType(DType dtype) {
  if (dtype != DType::kBFloat16) return nb::borrow(numpy.dtypes[static_cast<size_t>(dtype)]);
  try {
    return nb::module_::import_("ml_dtypes").attr("bfloat16");
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ImportError)) throw;
    Raise(InvalidArgument("NumPy has no bfloat16; install ml_dtypes"));
  }
}

// The thread that delivered a result may hold it a moment longer. Waiting for that saves a copy,
// and the memory for it. If the other owner is there to stay, this wastes a fraction of the copy's
// time.
void AwaitSoleOwnership(const Tensor& tensor) {
  if (tensor.byte_size() < kLargeBytes || tensor.unique()) return;
  constexpr size_t kBytesPerNanosecond = 16;
  const auto deadline = std::chrono::steady_clock::now() +
                        std::chrono::nanoseconds(tensor.byte_size() / kBytesPerNanosecond);
  const WithoutGil unlocked;
  while (!tensor.unique() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
}

// An object that offers the elements through DLPack and the buffer protocol, and owns the tensor.
nb::object Export(Tensor tensor, const std::vector<size_t>& shape, DType dtype) {
  auto* const kept = new Tensor(std::move(tensor));
  const nb::capsule owner(kept, [](void* own) noexcept { delete static_cast<Tensor*>(own); });
  return nb::ndarray<nb::array_api>(kept->mutable_bytes(), shape.size(), shape.data(), owner,
                                    /*strides=*/nullptr, DLPackDType(dtype))
      .cast();
}

}  // namespace

bool IsArray(nb::handle object) {
  return IsA(object, numpy.ndarray) || IsA(object, numpy.generic) ||
         nb::hasattr(object, "__dlpack__");
}

absl::StatusOr<Tensor> ToTensor(nb::handle object, std::optional<DType> dtype) try {
  if (dtype == DType::kString) return ReadStrings(object);
  MUSTER_ASSIGN_OR_RETURN(Tensor tensor, Read(object, dtype));
  if (!dtype) return HoldsPlainNumbers(object) ? WithDefaultDType(std::move(tensor)) : tensor;
  std::optional<WithoutGil> unlocked;
  if (tensor.dtype() != dtype) ReleaseGilFor(tensor.byte_size(), unlocked);
  return CastNumbers(std::move(tensor), *dtype);
} catch (const nb::python_error& error) {
  // NumPy says so of lists of unequal lengths, and Python of an integer beyond any float.
  if (!error.matches(PyExc_ValueError) && !error.matches(PyExc_OverflowError)) throw;
  return InvalidArgument(nb::str(error.value()).c_str());
}

void MakeUnique(Tensor& tensor) {
  if (tensor.unique()) return;
  // A borrowed array is then released here, with the GIL, and not at some later time.
  const Tensor original = tensor;
  std::optional<WithoutGil> unlocked;
  ReleaseGilFor(tensor.byte_size(), unlocked);
  tensor.MakeUnique();
}

nb::object FromTensor(Tensor tensor, ArrayForm form) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::kString) return FromStrings(tensor);
  if (!IsPlain(dtype) || tensor.rank() > kMostAxes) {
    Raise(InvalidArgument("Python has no array for a tensor of type ", tensor.TypeString()));
  }
  AwaitSoleOwnership(tensor);
  MakeUnique(tensor);
  const Shape shape = tensor.shape();
  if (form == ArrayForm::kDLPack) {
    return Export(std::move(tensor), {shape.begin(), shape.end()}, dtype);
  }
  const std::vector<size_t> bytes = {tensor.byte_size()};
  nb::object array = numpy.ndarray(ToTuple(shape), NumPyDType(dtype),
                                   Export(std::move(tensor), bytes, DType::kUInt8));
  return shape.empty() ? nb::object(array[nb::tuple()]) : array;
}

void BindArrays(nb::module_& /*module*/) {
  numpy.module = nb::module_::import_("numpy").release();
  numpy.ndarray = nb::getattr(numpy.module, "ndarray").release();
  numpy.generic = nb::getattr(numpy.module, "generic").release();
  for (const DType dtype : kValueDTypes) {
    if (!IsPlain(dtype) || dtype == DType::kBFloat16) continue;
    numpy.dtypes[static_cast<size_t>(dtype)] =
        numpy.module.attr("dtype")(ToString(dtype)).release();
  }
}

}  // namespace muster::python
