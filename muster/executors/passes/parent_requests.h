#pragma once

#include <string_view>

#include "muster/executors/support/passes/pass.h"

namespace muster::internal {

// Answers a call of kPassUri or kQueryUri, whose argument has been unwrapped. It is the other end
// of MakeExecutorRunner.
Pending<Value> AnswerParent(PassRunner& runner, std::string_view uri, const Value& request,
                            const CancelToken& cancel);

}  // namespace muster::internal
