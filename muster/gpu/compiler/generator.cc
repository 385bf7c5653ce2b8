#include "muster/gpu/compiler/generator.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>

#include "muster/base/text.h"
#include "muster/gpu/compiler/language.h"
#include "muster/gpu/drivers/driver.h"

namespace muster::gpu {
namespace {

// A client's kernel gains little from more threads than this, since the other clients add theirs.
constexpr int64_t kEnoughThreads = 16384;

// How many threads, its lanes, share each row. The order of a sum follows from this, so it depends
// on nothing but the domain: not on the device, and not on the number of clients.
int64_t LanesFor(const Domain& domain) {
  constexpr int64_t kShortRow = 16;
  if (domain.length <= kShortRow) return 1;
  const auto lanes = static_cast<int64_t>(std::bit_ceil<uint64_t>(domain.length / 4));
  if (domain.inner == 1) return std::min<int64_t>(lanes, kBlockThreads);

  // Here it is neighbouring rows that lie side by side in memory, and a block needs eight of them
  // to use all the bytes that the GPU fetches at once.
  const auto useful =
      static_cast<int64_t>(std::bit_floor<uint64_t>(kEnoughThreads / domain.rows()));
  return std::clamp<int64_t>(std::min(lanes, useful), 1, kBlockThreads / 8);
}

// How many rows a thread takes. With one element each, a GPU's threads have too few loads under way
// to keep its memory busy.
int64_t TurnsFor(const Domain& domain) {
  return domain.length == 1 && domain.rows() >= 4 * kEnoughThreads ? 4 : 1;
}

int64_t BlocksFor(int64_t threads) { return (threads + kBlockThreads - 1) / kBlockThreads; }

std::string Combined(const Node& node, const std::string& a, const std::string& b) {
  return Concat("(", TypeName(node.dtype), ")(",
                FunctionText(*node.function, node.dtype, std::array{a, b}), ")");
}

// Each lane keeps the values of its row in registers. Members with a value for each element go
// through memory from one loop to the next, and a lane meets the same elements in every loop.
class GroupGenerator {
 public:
  GroupGenerator(const FusedProgram& program, const KernelGroup& group,
                 const std::set<NodeId>& unwritten)
      : program_(program),
        members_(group.members),
        domain_(group.domain),
        unwritten_(unwritten),
        lanes_(LanesFor(domain_)),
        turns_(TurnsFor(domain_)),
        writer_(program) {}

  std::optional<GeneratedKernel> Generate() {
    turns_ > 1 ? BeginTurns() : FindRow();
    std::map<NodeId, Reading> readings;
    for (size_t place = 0; place < members_.size(); ++place) {
      WriteMember(members_[place]);
      for (const Load& load : writer_.TakeLoads()) {
        const bool own = load.position == OwnPosition(load.node);
        if (!own && std::ranges::count(members_, load.node) > 0) return std::nullopt;
        readings[load.node].own &= own;
        readings[load.node].last_member = place;
      }
    }
    turns_ > 1 ? StoreTurns() : StoreRowValues();

    GeneratedKernel kernel{writer_.Finish(), writer_.arguments(),
                           BlocksFor((domain_.rows() * lanes_ + turns_ - 1) / turns_)};
    for (const auto& [node, reading] : readings) {
      kernel.loaded.insert(node);
      for (size_t place = 0; place < members_.size(); ++place) {
        const NodeId member = members_[place];
        if (reading.own && (IsRowValue(member) || reading.last_member <= place)) {
          kernel.overwritable.emplace(member, node);
        }
      }
    }
    return kernel;
  }

 private:
  struct Reading {
    bool own = true;  // Whether each thread reads only the elements that it would write.
    size_t last_member = 0;
  };

  bool IsRowValue(NodeId id) const { return program_[id].size() == domain_.rows(); }

  std::optional<Index> OwnPosition(NodeId id) const {
    if (IsRowValue(id)) return row_;
    return program_[id].size() == domain_.size() ? std::optional(element_) : std::nullopt;
  }

  // A block's threads take neighbouring elements: those of one row if they are consecutive, and
  // otherwise those of neighbouring rows.
  int64_t LaneStride() const { return domain_.inner == 1 ? 1 : kBlockThreads / lanes_; }

  void FindRow() {
    const int64_t rows = domain_.rows();
    const int64_t block_rows = kBlockThreads / lanes_;
    const std::string slot =
        domain_.inner == 1 ? Concat("THREAD / ", lanes_) : Concat("THREAD % ", block_rows);
    writer_.Counter("row", rows);
    writer_.Line(Concat("offset row = (offset)BLOCK * ", block_rows, " + ", slot, ";"));
    if (lanes_ == 1) {
      writer_.Line(Concat("if (row >= ", rows, ") return;"));
    } else {
      // Threads beyond the last row must still reach each barrier.
      writer_.Line(Concat("const int lane = THREAD / ", LaneStride(), " % ", lanes_, ";"));
      writer_.Line(Concat("const bool live = row < ", rows, ";"));
      writer_.Line("if (!live) row = 0;");
    }
    const Index outer = writer_.DeclareIndex(Concat("row / ", domain_.inner), domain_.outer);
    const Index inner = writer_.DeclareIndex(Concat("row % ", domain_.inner), domain_.inner);
    const Index along = writer_.Counter("along", domain_.length);
    row_ = outer * domain_.inner + inner;
    element_ = (outer * domain_.length + along) * domain_.inner + inner;
  }

  void OpenTurn() {
    writer_.Line("#pragma unroll");
    writer_.Open(Concat("for (int turn = 0; turn < ", turns_, "; ++turn)"));
    writer_.Line(Concat("offset row = ((offset)BLOCK * ", turns_, " + turn) * ", kBlockThreads,
                        " + THREAD;"));
  }

  // The first loop has no store and no branch, so that the compiler can start all its loads at
  // once.
  void BeginTurns() {
    for (size_t i = 0; i < members_.size(); ++i) {
      writer_.Line(Concat(TypeName(program_[members_[i]].dtype), " kept", i, "[", turns_, "];"));
    }
    OpenTurn();
    writer_.Line(Concat("row = row < ", domain_.rows(), " ? row : 0;"));
    row_ = writer_.Counter("row", domain_.rows());
  }

  void StoreTurns() {
    for (size_t i = 0; i < members_.size(); ++i) {
      writer_.Line(Concat("kept", i, "[turn] = ", row_values_[i].second, ";"));
    }
    writer_.Close();
    OpenTurn();
    writer_.Open(Concat("if (row < ", domain_.rows(), ")"));
    for (size_t i = 0; i < members_.size(); ++i)
      Store(members_[i], row_, Concat("kept", i, "[turn]"));
    writer_.Close();
    writer_.Close();
  }

  void EnterLoop() {
    if (std::exchange(in_loop_, true)) return;
    looped_since_barrier_ = true;
    const std::string first = lanes_ == 1 ? "0" : Concat("live ? lane : ", domain_.length);
    writer_.Open(Concat("for (offset along = ", first, "; along < ", domain_.length,
                        "; along += ", lanes_, ")"));
  }

  void LeaveLoop() {
    if (std::exchange(in_loop_, false)) writer_.Close();
  }

  void Barrier() {
    writer_.Line("BARRIER;");
    looped_since_barrier_ = false;
  }

  void WriteMember(NodeId id) {
    const Node& node = program_[id];
    if (!IsRowValue(id)) {
      if (!in_loop_) DeclareNextTotal(id);
      EnterLoop();
      const std::string value = writer_.Compute(id, element_);
      writer_.Remember(id, element_, value);
      Store(id, element_, value);
      return;
    }
    std::string value;
    if (node.primitive == Primitive::kReduce) {
      value = Reduce(id);
    } else {
      LeaveLoop();
      value = node.primitive == Primitive::kScatter ? writer_.Value(node.operands[0], row_)
                                                    : writer_.Compute(id, row_);
    }
    writer_.Remember(id, row_, value);
    row_values_.emplace_back(id, value);
  }

  // A reduction shares the loop of the members just before it, so its total is declared first.
  void DeclareNextTotal(NodeId from) {
    const auto next = std::find_if(std::ranges::find(members_, from), members_.end(),
                                   [&](NodeId id) { return IsRowValue(id); });
    if (next == members_.end() || program_[*next].primitive != Primitive::kReduce) return;
    total_ = writer_.Declare(program_[*next].dtype, writer_.Value(program_[*next].operands[1], {}));
  }

  std::string Reduce(NodeId id) {
    const Node& node = program_[id];
    if (!in_loop_) DeclareNextTotal(id);
    EnterLoop();
    const std::string term = writer_.Value(node.operands[0], element_);
    writer_.Line(Concat(total_, " = ", Combined(node, total_, term), ";"));
    LeaveLoop();
    if (lanes_ > 1) CombineLanes(node);
    return total_;
  }

  // Leaves the total of the whole row in each of its lanes.
  void CombineLanes(const Node& node) {
    constexpr int64_t kMostInOneStep = 32;
    constexpr int64_t kInSecondStep = 16;
    const std::string shared = writer_.DeclareShared(node.dtype);
    const auto total_of = [&](const std::string& lane) {
      return Concat(shared, "[THREAD + (", lane, " - lane) * ", LaneStride(), "]");
    };
    const auto add_lanes = [&](const std::string& first, int64_t end, int64_t step) {
      writer_.Open(Concat("for (int other = ", first, "; other < ", end, "; other += ", step, ")"));
      const std::string term = writer_.Declare(node.dtype, total_of("other"));
      writer_.Line(Concat(total_, " = ", Combined(node, total_, term), ";"));
      writer_.Close();
    };
    const std::string publish = Concat(shared, "[THREAD] = ", total_, ";");

    writer_.Line(publish);
    Barrier();
    int64_t remaining = lanes_;
    if (lanes_ > kMostInOneStep) {
      remaining = kInSecondStep;
      writer_.Open(Concat("if (lane < ", remaining, ")"));
      add_lanes(Concat("lane + ", remaining), lanes_, remaining);
      writer_.Line(publish);
      writer_.Close();
      Barrier();
    }
    writer_.Line(Concat(total_, " = ", total_of("0"), ";"));
    add_lanes("1", remaining, 1);
  }

  void Store(NodeId id, const Index& position, const std::string& value) {
    if (!unwritten_.contains(id))
      writer_.Line(Concat(writer_.Element(id, position), " = ", value, ";"));
  }

  // These stores come last, when every lane has read the inputs that they may replace.
  void StoreRowValues() {
    LeaveLoop();
    if (lanes_ > 1) {
      if (looped_since_barrier_) Barrier();
      writer_.Line("if (!live || lane != 0) return;");
    }
    for (const auto& [id, value] : row_values_) Store(id, row_, value);
  }

  const FusedProgram& program_;
  const std::vector<NodeId>& members_;
  const Domain domain_;
  const std::set<NodeId>& unwritten_;
  const int64_t lanes_;
  const int64_t turns_;
  KernelWriter writer_;
  Index row_;
  Index element_;
  std::vector<std::pair<NodeId, std::string>> row_values_;
  std::string total_;  // Of the reduction that ends the current loop.
  bool in_loop_ = false;
  bool looped_since_barrier_ = false;
};

}  // namespace

std::optional<GeneratedKernel> GenerateKernel(const FusedProgram& program, const KernelGroup& group,
                                              const std::set<NodeId>& unwritten) {
  return GroupGenerator(program, group, unwritten).Generate();
}

// Atomic additions would sum in another order each time. Instead each element has one owner: a
// thread owns a column of every so many rows, and goes through all the indices in order.
GeneratedKernel GenerateScatter(const FusedProgram& program, NodeId scatter) {
  const Node& node = program[scatter];
  const int64_t batches = node.shape[0];
  const int64_t rows = node.shape[1];
  const int64_t columns = node.shape[2];
  const int64_t count = program[node.operands[1]].shape[1];
  const int64_t owners = std::clamp<int64_t>(kEnoughThreads / (batches * columns), 1, rows);
  const int64_t threads = batches * owners * columns;

  KernelWriter writer(program);
  const Index thread = writer.Counter("thread", threads);
  writer.Line(Concat("const offset thread = (offset)BLOCK * ", kBlockThreads, " + THREAD;"));
  writer.Line(Concat("if (thread >= ", threads, ") return;"));
  const std::vector<Index> at = writer.algebra().Coordinates(thread, {batches, owners, columns});
  const std::string owner = writer.Text(at[1]);

  writer.Open(Concat("for (offset along = 0; along < ", count, "; ++along)"));
  const Index update = at[0] * count + writer.Counter("along", count);
  const std::string place = writer.Value(node.operands[1], update);
  writer.Open(Concat("if ((ulong)", place, " < ", rows, "ul && (unsigned_offset)", place, " % ",
                     owners, " == (unsigned_offset)(", owner, "))"));
  const Index row = at[0] * rows + writer.DeclareIndex(place, rows);
  const std::string value = writer.Value(node.operands[2], update * columns + at[2]);
  const std::string target = writer.Element(scatter, row * columns + at[2]);
  writer.Line(Concat(target, " = ", node.function ? Combined(node, target, value) : value, ";"));
  writer.Close();
  writer.Close();

  GeneratedKernel kernel{writer.Finish(), writer.arguments(), BlocksFor(threads), {scatter}};
  for (const Load& load : writer.TakeLoads()) kernel.loaded.insert(load.node);
  return kernel;
}

}  // namespace muster::gpu
