// Who a site is in a secure sum, and whom it accepts as the other sites.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace muster::internal {

// This class itself is for trials without certificates: it accepts any name, and its signature of
// a statement is the statement, which anybody can forge.
class Peers {
 public:
  explicit Peers(std::string own_name) : own_name_(std::move(own_name)) {}
  virtual ~Peers() = default;

  const std::string& own_name() const { return own_name_; }

  // How many sites it accepts, itself included. Zero if it accepts any.
  virtual int count() const { return 0; }
  virtual bool Accepts(const std::string& /*name*/) const { return true; }

  virtual absl::StatusOr<std::string> Sign(std::string_view statement) const {
    return std::string(statement);
  }
  virtual bool Verify(const std::string& /*name*/, std::string_view statement,
                      std::string_view signature) const {
    return signature == statement;
  }

 private:
  std::string own_name_;
};

}  // namespace muster::internal
