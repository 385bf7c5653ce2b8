// Libraries that are loaded at run time, so that one build serves machines with and without them.
#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"

namespace muster::gpu {

// It is never unloaded, since these libraries start threads and register handlers for the exit.
class Library {
 public:
  // The first of the names or paths that loads. Fails with NOT_FOUND, and the loader's reason.
  static absl::StatusOr<Library> Open(std::span<const std::string> candidates);

  template <typename Function>
  void Bind(const char* name, Function*& pointer) {
    pointer = reinterpret_cast<Function*>(Find(name));
  }

  // NOT_FOUND, naming the first function that Bind did not find.
  const absl::Status& status() const { return status_; }

 private:
  Library(void* handle, std::string name) : handle_(handle), name_(std::move(name)) {}
  void* Find(const char* function);

  void* handle_;
  std::string name_;
  absl::Status status_;
};

}  // namespace muster::gpu
