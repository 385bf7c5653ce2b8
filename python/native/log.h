// Muster's log in Python: warnings, and what graphs print, go to sys.stderr.
#pragma once

namespace muster::python {

// Writes the lines that wait, so that they appear before the result of the call that logged them.
// Needs the GIL.
void FlushLog();

}  // namespace muster::python
