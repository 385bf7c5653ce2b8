// Results in the form that a TFF client reads.
#pragma once

#include <cstdint>

#include "muster/service/internal/session.h"

namespace muster::internal {

// Writes a Value as TFF's own worker would: tuples have no names, and a value at the clients has a
// member for each. Where the peer has not shown which form of tensor or sequence it reads, both are
// written, and each version of TFF skips the other's.
void WriteTffResult(Writer& out, const Value& value, int64_t num_clients, const Session::Peer& peer,
                    const EngineOptions& engine, const CancelToken& cancel);

}  // namespace muster::internal
