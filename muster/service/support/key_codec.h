// muster.v1.RandomKey.
#pragma once

#include "muster/base/random_key.h"
#include "muster/serialization/support/writer.h"

namespace muster::internal {

RandomKey ReadKey(Reader& in);

// As a field of the message that is being written.
void WriteKey(Writer& out, int field, const RandomKey& key);

}  // namespace muster::internal
