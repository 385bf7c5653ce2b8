// A site's part in one secure sum. It does no I/O, and believes nothing that it cannot check.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/privacy/support/masking/peers.h"
#include "muster/privacy/support/masking/protocol.h"

namespace muster::internal {

// Each stage runs once, in the order below. A request that breaks the protocol fails with
// PERMISSION_DENIED, and so does every request after it. No error tells anything of the terms.
// Use it on one thread at a time.
class MaskingSite {
 public:
  // `subject` stands for the computation and its arguments. Sites whose subjects differ refuse each
  // other, so the coordinator cannot send all but one a model that makes their terms zero.
  static absl::StatusOr<MaskingSite> Start(std::unique_ptr<const Peers> peers, std::string subject,
                                           SumEncoding encoding, std::vector<Tensor> terms);

  // A copy could answer a stage a second time.
  MaskingSite(MaskingSite&&) = default;
  MaskingSite& operator=(MaskingSite&&) = default;

  const Advertisement& advertisement() const { return advertisement_; }

  // Gives an encrypted message for each other site, with its shares of this site's two secrets.
  absl::StatusOr<BySite<std::string>> ShareKeys(MaskingRoster roster);

  // Takes the messages that other sites made for this one, and gives the masked terms.
  absl::StatusOr<Integers> MaskTerms(const BySite<std::string>& messages);

  // Signs the list of the sites whose masked terms the coordinator says it has.
  absl::StatusOr<std::string> SignSurvivors(SiteSet survivors);

  // If enough of the survivors have signed the same list, gives one share for each site that
  // exchanged shares. The list alone decides which of the two, so nobody can ask for both.
  absl::StatusOr<Unmasking> Unmask(const BySite<std::string>& signatures);

  // The names in the list that was signed, in order.
  std::vector<std::string> SurvivorNames() const;

 private:
  enum class Stage : uint8_t { kShareKeys, kMask, kSignSurvivors, kUnmask, kOver };

  // What this site holds of one site's secrets.
  struct Shares {
    SecretShare mask_secret;
    SecretShare seed;
  };

  MaskingSite(std::unique_ptr<const Peers> peers, SumEncoding encoding, std::vector<Tensor> terms);

  // Fails unless the sum is at this stage. It is then over, unless the stage succeeds.
  absl::Status Enter(Stage stage);

  absl::Status CheckRoster(const MaskingRoster& roster) const;
  absl::StatusOr<SecretKey> MessageKey(int sender, int recipient) const;
  absl::Status Receive(int sender, std::string_view message);
  std::string SurvivorsStatement() const;

  std::unique_ptr<const Peers> peers_;
  SumEncoding encoding_;
  std::vector<Tensor> terms_;
  Exponents exponents_;  // This site's own, and then the greatest of all that sent it shares.

  SecretKey cipher_secret_;
  SecretKey mask_secret_;
  SecretKey seed_;  // Of the mask that is this site's alone.
  Advertisement advertisement_;

  Stage stage_ = Stage::kShareKeys;
  MaskingRoster roster_;
  int position_ = 0;
  std::string roster_view_;  // The view before shares are exchanged.
  BySite<Shares> held_;
  SiteSet survivors_;
};

}  // namespace muster::internal
