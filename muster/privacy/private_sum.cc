// The ledger is <plan=str,planned=int64,charged=int64>, where `planned` is 0 if no number of rounds
// was given. The state is <ledger,rounds=int64,buffers=float64[element,buffer],turns=int64[?,2]>.
#include "muster/privacy/private_sum.h"

#include <algorithm>
#include <utility>

#include "muster/base/status.h"
#include "muster/privacy/internal/cohorts.h"
#include "muster/privacy/internal/noise.h"
#include "muster/privacy/internal/noise_plan.h"
#include "muster/privacy/secure_random.h"

namespace muster {
namespace {

using internal::NoisePlan;

struct Ledger {
  static absl::StatusOr<Ledger> From(const Value& value) {
    const Type count = Type::Tensor(DType::kInt64);
    const Type type = Type::Tuple({Type::Tensor(DType::kString), count, count}, FieldNames());
    MUSTER_RETURN_IF_ERROR(Annotate(value.CheckType(type), "the privacy ledger"));
    return Ledger{value[0].tensor().scalar<std::string>(), value[1].tensor().scalar<int64_t>(),
                  value[2].tensor().scalar<int64_t>()};
  }

  static Names FieldNames() { return {"plan", "planned", "charged"}; }
  Value ToValue() const { return Value::Tuple({plan, planned, charged}, FieldNames()); }

  std::string plan;
  int64_t planned = 0;
  int64_t charged = 0;
};

constexpr size_t kStateFields = 4;

// The state has a copy of the ledger, for a checkpoint that has been moved without it.
absl::StatusOr<std::vector<Ledger>> SavedLedgers(const PrivateSum::Run& run) {
  std::vector<Ledger> ledgers;
  if (run.ledger) {
    MUSTER_ASSIGN_OR_RETURN(ledgers.emplace_back(), Ledger::From(*run.ledger));
  }
  if (run.state) {
    if (!run.state->is_tuple() || run.state->elements().size() != kStateFields) {
      return FailedPrecondition("the saved state is not that of a private run");
    }
    MUSTER_ASSIGN_OR_RETURN(ledgers.emplace_back(), Ledger::From((*run.state)[0]));
  }
  return ledgers;
}

}  // namespace

struct PrivateSum::Account {
  // A round that has been charged and not committed.
  struct Attempt {
    SecretKey key;
    std::vector<int64_t> cohort;
    std::optional<Tensor> next_buffers;  // Once it has been released.
  };

  absl::Status StartFrom(const std::optional<Value>& state) {
    const Shape buffers_shape = {plan.elements, std::ssize(plan.matrix.buffers)};
    if (!state) {
      MUSTER_ASSIGN_OR_RETURN(buffers, Tensor::Zeros(DType::kFloat64, buffers_shape));
      MUSTER_ASSIGN_OR_RETURN(turns, Tensor::Zeros(DType::kInt64, internal::TurnsShape(plan)));
      return absl::OkStatus();
    }
    const Value& saved = *state;
    if (!saved[1].CheckType(Type::Tensor(DType::kInt64)).ok() ||
        !saved[2].CheckType(Type::Tensor(DType::kFloat64, buffers_shape)).ok() ||
        !saved[3].CheckType(Type::Tensor(DType::kInt64, internal::TurnsShape(plan))).ok() ||
        saved[1].tensor().scalar<int64_t>() < 0) {
      return FailedPrecondition("the saved state of privacy is of another model or other clients");
    }
    rounds = saved[1].tensor().scalar<int64_t>();
    buffers = saved[2].tensor();
    turns = saved[3].tensor();
    ledger.charged = std::max(ledger.charged, rounds);
    return absl::OkStatus();
  }

  // The budget is checked before each round and reported after it, and the figure is the same.
  double Epsilon(int64_t done, int64_t charged) {
    if (std::pair(done, charged) != last_asked) last_epsilon = plan.Epsilon(done, charged);
    last_asked = {done, charged};
    return last_epsilon;
  }

  PrivacyOptions options;
  NoisePlan plan;
  Ledger ledger;

  int64_t rounds = 0;
  Tensor buffers;
  Tensor turns;
  std::optional<Attempt> attempt;

  std::pair<int64_t, int64_t> last_asked = {0, 0};
  double last_epsilon = 0;
};

PrivateSum::PrivateSum(std::unique_ptr<Account> account) : account_(std::move(account)) {}
PrivateSum::PrivateSum(PrivateSum&&) noexcept = default;
PrivateSum& PrivateSum::operator=(PrivateSum&&) noexcept = default;
PrivateSum::~PrivateSum() = default;

absl::StatusOr<PrivateSum> PrivateSum::Open(const PrivacyOptions& options, const Run& run) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Ledger> saved, SavedLedgers(run));
  auto account = std::make_unique<Account>(Account{options});
  if (!saved.empty() && saved[0].planned > 0) account->options.rounds = saved[0].planned;
  MUSTER_RETURN_IF_ERROR(account->options.Validate());
  MUSTER_ASSIGN_OR_RETURN(account->plan, NoisePlan::Make(account->options, run));

  Ledger& ledger = account->ledger;
  ledger = {.plan = account->plan.ToString(), .planned = account->options.rounds.value_or(0)};
  for (const Ledger& earlier : saved) {
    if (earlier.plan != ledger.plan) {
      return FailedPrecondition("the run was charged for ", Quote(earlier.plan), ", not ",
                                Quote(ledger.plan));
    }
    ledger.charged = std::max(ledger.charged, earlier.charged);
  }
  MUSTER_RETURN_IF_ERROR(account->StartFrom(run.state));

  if (options.epsilon && account->Epsilon(1, 1) > *options.epsilon) {
    return InvalidArgument("one round with a noise multiplier of ", account->plan.noise_multiplier,
                           " spends epsilon ", account->Epsilon(1, 1), ", and the budget is ",
                           *options.epsilon);
  }
  return PrivateSum(std::move(account));
}

double PrivateSum::noise_multiplier() const { return account_->plan.noise_multiplier; }

double PrivateSum::delta() const { return account_->plan.delta; }

double PrivateSum::bound() const { return account_->plan.bound; }

int64_t PrivateSum::rounds() const { return account_->rounds; }

double PrivateSum::epsilon() const { return account_->Epsilon(rounds(), account_->ledger.charged); }

bool PrivateSum::exhausted() const {
  const std::optional<double> budget = account_->options.epsilon;
  return budget && account_->Epsilon(rounds() + 1, account_->ledger.charged + 1) > *budget;
}

absl::StatusOr<std::vector<int64_t>> PrivateSum::Charge() {
  Account& account = *account_;
  account.attempt.reset();
  const int64_t round = account.rounds + 1;
  if (exhausted()) {
    return ResourceExhausted("round ", round, " would pass the privacy budget of epsilon ",
                             *account.options.epsilon);
  }
  const std::optional<uint64_t> seed = account.options.seed;
  MUSTER_ASSIGN_OR_RETURN(const SecretKey key,
                          seed ? SecretKey::FromSeed(*seed, round) : SecretKey::Fresh());
  MUSTER_ASSIGN_OR_RETURN(SecureRandom random, SecureRandom::Open(key, 0));
  ++account.ledger.charged;
  account.attempt = {key, internal::DrawCohort(account.plan, round, account.turns, random)};
  return account.attempt->cohort;
}

Value PrivateSum::ledger() const { return account_->ledger.ToValue(); }

absl::StatusOr<Value> PrivateSum::Release(const Value& sums, Scheduler& scheduler) {
  Account& account = *account_;
  if (!account.attempt || account.attempt->next_buffers) {
    return FailedPrecondition("each release of a private sum needs a charge of its own");
  }
  MUSTER_ASSIGN_OR_RETURN(
      internal::NoisyMean noisy,
      internal::AddNoise(account.plan, sums, account.buffers, account.attempt->key, scheduler));
  account.attempt->next_buffers = std::move(noisy.buffers);
  return std::move(noisy.mean);
}

void PrivateSum::Commit() {
  Account& account = *account_;
  if (!account.attempt || !account.attempt->next_buffers) return;
  ++account.rounds;
  account.buffers = *std::move(account.attempt->next_buffers);
  internal::RecordTurns(account.rounds, account.attempt->cohort, account.turns);
  account.attempt.reset();
}

Value PrivateSum::state() const {
  return Value::Tuple({ledger(), rounds(), account_->buffers, account_->turns},
                      {"ledger", "rounds", "buffers", "turns"});
}

}  // namespace muster
