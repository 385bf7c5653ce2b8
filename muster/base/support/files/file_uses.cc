#include "muster/base/support/files/file_uses.h"

#include <utility>

namespace muster::internal {
namespace {

constinit thread_local std::set<FileUse>* recording = nullptr;

}  // namespace

FileUseScope::FileUseScope(std::set<FileUse>* uses) : outer_(std::exchange(recording, uses)) {}

FileUseScope::~FileUseScope() { recording = outer_; }

void NoteFileUse(std::string_view path, std::string_view pattern) {
  if (recording != nullptr) recording->insert({std::string(path), std::string(pattern)});
}

}  // namespace muster::internal
