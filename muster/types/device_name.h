// The names of devices, as TensorFlow spells them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace muster {

// Names one device or, with parts left out, any device that has the parts that are there.
struct DeviceName {
  // Reads "/job:worker/replica:0/task:1/device:CPU:0", any selection of its parts, and the legacy
  // "/cpu:0" and "/gpu:0". A `*` leaves its part out, and the empty text has none. Anything else is
  // INVALID_ARGUMENT.
  static absl::StatusOr<DeviceName> Parse(std::string_view text);

  // The full name of a CPU.
  static DeviceName Cpu(std::string job, int task, int index);

  // Whether no part is left out.
  bool is_full() const { return job && replica && task && type && index; }

  // Whether `device` has each part that this name has.
  bool Matches(const DeviceName& device) const;

  // This name, with the parts that it leaves out taken from `defaults`.
  DeviceName FilledFrom(const DeviceName& defaults) const;

  // The name of the devices that both match, or nothing if they disagree on a part.
  std::optional<DeviceName> MergedWith(const DeviceName& other) const;

  // The parts that are there, in the first spelling above.
  std::string ToString() const;

  friend bool operator==(const DeviceName&, const DeviceName&) = default;

  std::optional<std::string> job;
  std::optional<int> replica;
  std::optional<int> task;
  std::optional<std::string> type;  // As in "CPU".
  std::optional<int> index;
};

}  // namespace muster
