// The messages of tensorflow.MasterService, for both its ends. A Read function reads the message in
// the reader's current field, and a Write function writes the fields of one.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "muster/cluster/internal/session_core.h"
#include "muster/serialization/support/codec.h"

namespace muster::cluster::internal {

struct CreateRequest {
  Graph graph;
  SessionOptions options;
  std::string target;
};
CreateRequest ReadCreate(Reader& in);
void WriteCreate(Writer& out, const CreateRequest& request);

struct RunRequest {
  std::string session;
  StepRequest step;
  bool failure_in_response = false;
  uint64_t request_id = 0;
};
RunRequest ReadRun(Reader& in);
void WriteRun(Writer& out, const RunRequest& request);

// A failure in the response fails the reader.
StepResult ReadRan(Reader& in, const std::vector<std::string>& fetches);
void WriteRan(Writer& out, const std::vector<std::string>& fetches,
              const absl::StatusOr<StepResult>& result);

CallableSpec ReadCallable(Reader& in);
void WriteCallable(Writer& out, const GraphCut& cut);

StepResult ReadCalled(Reader& in);
void WriteCalled(Writer& out, const StepResult& result);

DeviceList ReadDevices(Reader& in);
void WriteDevices(Writer& out, const DeviceList& devices);

void WriteTexts(Writer& out, int field, const std::vector<std::string>& texts);

}  // namespace muster::cluster::internal
