#include "muster/gpu/drivers/library.h"

#include <dlfcn.h>

#include "muster/base/status.h"

namespace muster::gpu {

absl::StatusOr<Library> Library::Open(std::span<const std::string> candidates) {
  std::string reason;
  for (const std::string& name : candidates) {
    if (void* const handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL))
      return Library(handle, name);
    if (reason.empty()) reason = dlerror();
  }
  return NotFound(reason);
}

void* Library::Find(const char* function) {
  void* const address = dlsym(handle_, function);
  if (address == nullptr)
    status_.Update(NotFound(Quote(name_), " is too old: it lacks ", function));
  return address;
}

}  // namespace muster::gpu
