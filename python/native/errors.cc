#include "errors.h"

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/strings/cord.h"
#include "gil.h"
#include "muster/base/status.h"

namespace muster::python {
namespace {

constexpr absl::string_view kExceptionPayload = "muster/python-exception";

// The exceptions that live statuses refer to. A status's payload is a key of this table, so one
// that did not start in this process can do no harm.
struct CarriedExceptions {
  std::mutex mutex;
  std::map<std::string, SharedObject> by_key;
};

CarriedExceptions& Carried() {
  static auto* const carried = new CarriedExceptions;
  return *carried;
}

absl::Cord Carry(nb::handle exception) {
  static std::atomic<uint64_t> count = 0;
  SharedObject shared = Share(exception);
  std::unique_lock lock(Carried().mutex);
  const auto entry = Carried().by_key.emplace(Concat(++count), std::move(shared)).first;
  lock.unlock();
  return absl::MakeCordFromExternal(entry->first, [entry] {
    // Releasing the exception may run Python code, so it must happen after the unlock.
    std::unique_lock lock(Carried().mutex);
    const auto removed = Carried().by_key.extract(entry);
    lock.unlock();
  });
}

nb::object FindCarried(const absl::Status& error) {
  const auto key = error.GetPayload(kExceptionPayload);
  if (!key) return {};
  const std::lock_guard lock(Carried().mutex);
  const auto entry = Carried().by_key.find(std::string(*key));
  return entry == Carried().by_key.end() ? nb::object() : nb::borrow(entry->second.get());
}

nb::object MakeError(const char* factory, const absl::Status& error) {
  return nb::module_::import_("muster._errors")
      .attr(factory)(error.raw_code(), ToText(FromAbsl(error.message())));
}

[[noreturn]] void Throw(nb::handle exception) {
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  nb::raise_python_error();
}

}  // namespace

nb::object ToException(const absl::Status& error) {
  nb::object carried = FindCarried(error);
  return carried.is_valid() ? carried : MakeError("from_status", error);
}

void Raise(const absl::Status& error) { Throw(ToException(error)); }
void RaiseTypeError(const absl::Status& error) { Throw(MakeError("type_error", error)); }

absl::Status StatusFromPython(const nb::python_error& error) {
  const nb::handle exception = error.value();
  // Before 3.12, Python keeps the traceback beside the exception, and not in it.
  if (const nb::object traceback = error.traceback(); traceback.is_valid()) {
    PyException_SetTraceback(exception.ptr(), traceback.ptr());
  }
  std::string message = Py_TYPE(exception.ptr())->tp_name;
  const nb::object text = nb::steal(PyObject_Str(exception.ptr()));
  const char* const details = text.is_valid() ? PyUnicode_AsUTF8(text.ptr()) : nullptr;
  if (details == nullptr) PyErr_Clear();
  if (details != nullptr && *details != '\0') message += Concat(": ", details);
  absl::Status status = absl::UnknownError(message);
  status.SetPayload(kExceptionPayload, Carry(exception));
  return status;
}

nb::str ToText(std::string_view text) {
  PyObject* const decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace");
  if (decoded == nullptr) nb::raise_python_error();
  return nb::steal<nb::str>(decoded);
}

}  // namespace muster::python
