// What health checks say of this process: SERVING, unless it is draining or one of its main ports
// cannot accept connections. All of it is safe on any thread.
#pragma once

#include <string>
#include <vector>

#include "muster/rpc/support/transport.h"

namespace muster::internal {

Service MakeHealthService(std::vector<std::string> services);

// A port calls the first when it stops accepting, and the second when it resumes or is closed.
void NotePortStalled();
void NotePortResumed();

}  // namespace muster::internal
