// The module muster._core. Each file of this folder binds one subject.

#include <nanobind/nanobind.h>

#include "absl/synchronization/mutex.h"

namespace muster::python {

// They are declared here, and in no header, so that adding one compiles nothing else again.
void BindProcess(nanobind::module_& module);
void BindLog(nanobind::module_& module);
void BindArrays(nanobind::module_& module);
void BindValues(nanobind::module_& module);
void BindTypes(nanobind::module_& module);
void BindExpressions(nanobind::module_& module);
void BindMath(nanobind::module_& module);
void BindArrayOps(nanobind::module_& module);
void BindNetworkOps(nanobind::module_& module);
void BindStrings(nanobind::module_& module);
void BindControl(nanobind::module_& module);
void BindFederated(nanobind::module_& module);
void BindSequences(nanobind::module_& module);
void BindPythonFunction(nanobind::module_& module);
void BindComputation(nanobind::module_& module);
void BindRuntime(nanobind::module_& module);
void BindClient(nanobind::module_& module);
void BindTff(nanobind::module_& module);
void BindData(nanobind::module_& module);
void BindAggregators(nanobind::module_& module);
void BindPrivacy(nanobind::module_& module);
void BindSites(nanobind::module_& module);
void BindLearning(nanobind::module_& module);
void BindServer(nanobind::module_& module);

}  // namespace muster::python

NB_MODULE(_core, module) {
  using namespace muster::python;
  module.doc() =
      "Muster's C++ library. The package `muster` has the names that are meant for users.";
  // Caches and the default runtime are never destroyed, so some objects outlast the interpreter.
  nanobind::set_leak_warnings(false);
  // Debian's Abseil would otherwise record the order of every lock that gRPC takes.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  // A class must be bound before the functions whose signatures name it.
  BindProcess(module);
  BindLog(module);
  BindArrays(module);
  BindValues(module);
  BindTypes(module);
  BindExpressions(module);
  BindMath(module);
  BindArrayOps(module);
  BindNetworkOps(module);
  BindStrings(module);
  BindControl(module);
  BindFederated(module);
  BindSequences(module);
  BindPythonFunction(module);
  BindComputation(module);
  BindRuntime(module);
  BindClient(module);
  BindTff(module);
  BindData(module);
  BindAggregators(module);
  BindPrivacy(module);
  BindSites(module);
  BindLearning(module);
  BindServer(module);
}
