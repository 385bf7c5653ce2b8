// One end's part in TLS.
#pragma once

#include <string>

namespace muster {

// Paths of PEM files. They are checked when the server or the executor is made, and are read again
// for the first connection after they change, so a renewed certificate needs no restart.
struct TlsOptions {
  // This end's certificate, with any intermediate ones after it, and its private key. A server
  // needs both; a driver, only for mutual TLS.
  std::string certificate_file;
  std::string key_file;

  // The authorities that may sign the other end's certificate. A server that has any admits only
  // drivers whose certificates they signed. A driver that has none trusts the system's.
  std::string ca_file;

  // For a driver: the name that the server's certificate must have. If it is empty, that is the
  // address's host, or "localhost" for a Unix socket.
  std::string server_name;
};

}  // namespace muster
