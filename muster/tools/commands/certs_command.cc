#include <cstdio>

#include "muster/base/status.h"
#include "muster/sites/certificates.h"
#include "muster/tools/commands/commands.h"
#include "muster/tools/flags/flag_values.h"

namespace muster::internal {
namespace {

void Print(const auto&... pieces) { std::puts(Concat(pieces...).c_str()); }

std::string Date(absl::Time time) {
  return absl::FormatTime("%Y-%m-%d", time, absl::UTCTimeZone());
}

class CertsCommand final : public Command {
 public:
  std::vector<Flag> Flags() override {
    return {
        {"ACTION", &action_, "authority, request NAME, sign NAME.csr, or revoke NAME"},
        {"SUBJECT", &subject_, "The name or the file"},
        {"--authority", &authority_, "The authority's folder; by default ./authority"},
        {"--out", &out_, "With request: the folder for the key and the request; by default ."},
        {"--hosts", &hosts_,
         "With sign, for a coordinator: the names or IP addresses that sites dial, with commas "
         "between"},
        {"--days", &days_, "With sign: how long it is valid; by default 365", {{1e-5, 3650}}},
    };
  }

  absl::Status Run() override {
    MUSTER_RETURN_IF_ERROR(CheckFlags());
    if (action_ == "authority") return Make();
    if (action_ == "request") return Request();
    return action_ == "sign" ? Sign() : Revoke();
  }

 private:
  std::string authority() const { return authority_.value_or("authority"); }

  absl::Status CheckFlags() const {
    if (action_ != "authority" && action_ != "request" && action_ != "sign" &&
        action_ != "revoke") {
      return InvalidArgument("the action is authority, request, sign or revoke, and not ",
                             Quote(action_));
    }
    if (action_ == "authority" && subject_) {
      return InvalidArgument("authority takes no name; --authority chooses its folder");
    }
    if (action_ != "authority" && !subject_) {
      return InvalidArgument(action_, " needs ", action_ == "sign" ? "a request's file" : "a name");
    }
    if (action_ != "sign" && (hosts_ || days_)) {
      return InvalidArgument("--hosts and --days are only for sign");
    }
    if (action_ != "request" && out_) return InvalidArgument("--out is only for request");
    if (action_ == "request" && authority_) return InvalidArgument("request takes no --authority");
    return absl::OkStatus();
  }

  absl::Status Make() const {
    MUSTER_ASSIGN_OR_RETURN(const CertificateFile made, MakeAuthority(authority()));
    Print("Made an authority, valid until ", Date(made.expiry), ".");
    Print("Give ", made.path, " to every site and to the coordinator. Keep ca.key secret.");
    Print("Fingerprint: ", made.fingerprint);
    return absl::OkStatus();
  }

  absl::Status Request() const {
    MUSTER_ASSIGN_OR_RETURN(const CertificateFile made,
                            RequestCertificate(*subject_, out_.value_or(".")));
    Print("Send ", made.path, " to the authority. ", made.name, ".key is secret, and stays here.");
    Print("Fingerprint: ", made.fingerprint);
    return absl::OkStatus();
  }

  absl::Status Sign() const {
    SigningOptions options;
    if (hosts_) options.hosts = SplitList(*hosts_);
    if (hosts_ && options.hosts.empty()) return InvalidArgument("--hosts names no host");
    if (days_) options.lifetime = *days_ * absl::Hours(24);
    MUSTER_ASSIGN_OR_RETURN(const CertificateFile made,
                            SignCertificate(authority(), *subject_, options));
    Print("Wrote ", made.path, ", for the ", hosts_ ? "coordinator " : "site ", made.name,
          ", valid until ", Date(made.expiry), ".");
    Print("Fingerprint: ", made.fingerprint);
    return absl::OkStatus();
  }

  absl::Status Revoke() const {
    MUSTER_ASSIGN_OR_RETURN(const int count, RevokeCertificates(authority(), *subject_));
    Print("Revoked ", count, count == 1 ? " certificate of " : " certificates of ", *subject_, ".");
    Print("That takes effect where ", authority(), "/ca.crt replaces the old copy.");
    return absl::OkStatus();
  }

  std::string action_;
  std::optional<std::string> subject_;
  std::optional<std::string> authority_;
  std::optional<std::string> out_;
  std::optional<std::string> hosts_;
  std::optional<double> days_;
};

}  // namespace

std::unique_ptr<Command> MakeCertsCommand() { return std::make_unique<CertsCommand>(); }

}  // namespace muster::internal
