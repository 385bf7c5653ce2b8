#pragma once

#include <cstdlib>
#include <string>

#include "muster/service/remote.h"
#include "tests/support/scratch_folder.h"

namespace muster::testing {

// Names are those of make_certificates.sh, and may be empty.
inline TlsOptions Tls(const std::string& identity, const std::string& authority) {
  static const ScratchFolder folder;
  static const int made =
      std::system(("tests/support/make_certificates.sh " + folder.path()).c_str());
  REQUIRE(made == 0);
  const auto file = [](const std::string& name, const char* suffix) {
    return name.empty() ? "" : folder / (name + suffix);
  };
  return {file(identity, ".pem"), file(identity, ".key"), file(authority, ".pem")};
}

}  // namespace muster::testing
