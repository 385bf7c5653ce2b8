#include "muster/gpu/running/memory.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "muster/base/status.h"
#include "muster/gpu/compiler/language.h"
#include "muster/values/support/resident.h"

namespace muster::gpu {
namespace {

using internal::AsDeviceTensor;
using internal::BytesOf;
using internal::DeviceTensor;
using internal::SpecOf;

// Tensors up to this size are sent each time. Looking them up would take longer.
constexpr size_t kLargestTrivial = 32;

// Host tensors below this size are joined on the host, and cross the bus together.
constexpr size_t kSmallestSentAlone = size_t{256} << 10;

constexpr size_t kLargestResidentArray = size_t{256} << 20;

// Each move is three numbers of bytes: where from, where to, and how many. The moves take the place
// of clients in the grid, and each block copies kBytesOfBlock at a time.
constexpr size_t kBytesOfBlock = size_t{16} * kBlockThreads * sizeof(uint32_t);
constexpr std::string_view kGatherParameters = R"((
    GLOBAL const uchar* from, ulong from_offset, GLOBAL uchar* to, ulong to_offset,
    GLOBAL const uchar* moves, ulong moves_offset))";
constexpr std::string_view kGatherBody = R"(
  GLOBAL const ulong* move = (GLOBAL const ulong*)(moves + moves_offset) + 3 * CLIENT;
  const ulong start = (ulong)BLOCK * bytes_of_block;
  if (start >= move[2]) return;
  const ulong source = from_offset + move[0] + start;
  const ulong target = to_offset + move[1] + start;
  const int count = move[2] - start < bytes_of_block ? (int)(move[2] - start) : (int)bytes_of_block;
  if ((source | target | (ulong)count) % 4 == 0) {
    for (int i = THREAD; i < count / 4; i += threads) {
      ((GLOBAL uint*)(to + target))[i] = ((GLOBAL const uint*)(from + source))[i];
    }
  } else {
    for (int i = THREAD; i < count; i += threads) to[target + i] = from[source + i];
  }
)";

std::string GatherText() {
  return Concat(kPrelude, "KERNEL(", kBlockThreads, ") void ", kKernelName, kGatherParameters,
                " {\n  const int threads = ", kBlockThreads,
                ";\n  const ulong bytes_of_block = ", kBytesOfBlock, ";", kGatherBody, "}\n");
}

bool IsSame(const Tensor& a, const Tensor& b) {
  const DeviceTensor* const x = AsDeviceTensor(a);
  const DeviceTensor* const y = AsDeviceTensor(b);
  if (x != nullptr && y != nullptr)
    return x->array && x->array == y->array && x->offset == y->offset;
  if (x != nullptr || y != nullptr) return false;
  // A thread's own copy of a small broadcast tensor has another address.
  constexpr size_t kLargestCompared = 256;
  return a.byte_size() <= kLargestCompared ? a == b : a.bytes() == b.bytes();
}

}  // namespace

Tensor Location::AsTensor(const internal::TensorSpec& spec, size_t bytes_further) const {
  auto tensor = std::make_shared<DeviceTensor>();
  tensor->spec = spec;
  tensor->array = array;
  tensor->offset = offset + bytes_further;
  return Tensor::Variant(std::move(tensor));
}

bool AreIdentical(std::span<Tensor* const> tensors) {
  const auto is_first = [&](const Tensor* other) { return IsSame(*tensors[0], *other); };
  return tensors.size() > 1 && std::ranges::all_of(tensors.subspan(1), is_first);
}

Memory::Memory(std::shared_ptr<Driver> driver, size_t most_resident_bytes)
    : pool_(std::make_shared<BufferPool>(std::move(driver))),
      most_resident_bytes_(most_resident_bytes) {}

absl::StatusOr<Location> Memory::Allocate(size_t bytes) {
  absl::StatusOr<std::shared_ptr<Array>> array = pool_->Allocate(bytes);
  if (absl::IsResourceExhausted(array.status()) && !residences_.empty()) {
    residences_.clear();
    array = pool_->Allocate(bytes);
  }
  MUSTER_RETURN_IF_ERROR(array.status());
  return Location{*std::move(array)};
}

std::optional<Location> Memory::FindCopy(const std::byte* on_host, size_t size) const {
  for (const Residence& residence : residences_) {
    auto found = residence.copies.upper_bound(on_host);
    if (found == residence.copies.begin()) continue;
    const auto& [start, copy] = *--found;
    const auto before = static_cast<size_t>(on_host - start);
    // Once the owner has gone, other data may have the same address.
    if (before + size > copy.size || residence.owner.expired()) continue;
    return Location{copy.location.array, copy.location.offset + before};
  }
  return std::nullopt;
}

// Nothing is evicted to make room. Cohorts are random, so one client is worth as much as another.
absl::Status Memory::CopyIfResident(const std::byte* on_host, size_t size) {
  const auto whole = internal::FindResidentAround({on_host, size});
  if (!whole) return absl::OkStatus();
  residences_.remove_if([](const Residence& residence) { return residence.owner.expired(); });
  auto residence = std::ranges::find(residences_, whole->owner,
                                     [](const Residence& other) { return other.owner.lock(); });
  if (residence == residences_.end()) residence = residences_.insert(residence, {whole->owner});

  constexpr size_t kAlignment = 16;
  const size_t needed = (whole->bytes.size() + kAlignment - 1) / kAlignment * kAlignment;
  Location& room = residence->room;
  if (!room.array || room.array->size() - room.offset < needed) {
    size_t left = most_resident_bytes_;
    for (const Residence& other : residences_) left -= other.bytes;
    const size_t bytes =
        std::max(needed, std::min({residence->bytes, kLargestResidentArray, left}));
    if (bytes > left) return absl::OkStatus();
    absl::StatusOr<std::shared_ptr<Array>> array = pool_->Allocate(bytes);
    if (absl::IsResourceExhausted(array.status())) return absl::OkStatus();
    MUSTER_ASSIGN_OR_RETURN(room.array, std::move(array));
    room.array->resident = true;
    room.offset = 0;
    residence->bytes += bytes;
  }
  room.array->ForgetReads();
  MUSTER_RETURN_IF_ERROR(driver()->Write(whole->bytes, room.First(needed)));
  residence->copies[whole->bytes.data()] = {whole->bytes.size(), room};
  room.offset += needed;
  return absl::OkStatus();
}

absl::StatusOr<Memory::Piece> Memory::Locate(const std::byte* on_host, size_t size) {
  if (size <= kLargestTrivial) return Piece{.on_host = on_host, .size = size};
  std::optional<Location> copy = FindCopy(on_host, size);
  if (!copy) {
    MUSTER_RETURN_IF_ERROR(CopyIfResident(on_host, size));
    copy = FindCopy(on_host, size);
  }
  return Piece{copy.value_or(Location()), on_host, size};
}

absl::StatusOr<std::vector<Memory::Piece>> Memory::PiecesOf(std::span<Tensor* const> tensors) {
  const size_t size = BytesOf(SpecOf(*tensors[0]));
  if (size >= kSmallestSentAlone && AreIdentical(tensors)) {
    MUSTER_ASSIGN_OR_RETURN(const Location one, Stack(tensors.first(1)));
    return std::vector(tensors.size(), Piece{.location = one, .size = size});
  }
  std::vector<Piece> pieces;
  for (const Tensor* const tensor : tensors) {
    const DeviceTensor* const elsewhere = AsDeviceTensor(*tensor);
    if (elsewhere == nullptr) {
      MUSTER_ASSIGN_OR_RETURN(pieces.emplace_back(), Locate(tensor->bytes(), size));
    } else if (elsewhere->array) {
      pieces.push_back(
          {{std::static_pointer_cast<Array>(elsewhere->array), elsewhere->offset}, nullptr, size});
    } else {
      for (const std::byte* const row : elsewhere->rows) {
        MUSTER_ASSIGN_OR_RETURN(pieces.emplace_back(), Locate(row, size / elsewhere->rows.size()));
      }
    }
  }
  return pieces;
}

absl::Status Memory::Gather(const Array& from, const Location& to,
                            std::span<const uint64_t> moves) {
  if (moves.size() == 3) {
    return driver()->CopyBuffer(from.Part(moves[0], moves[2]), to.array->Part(moves[1], moves[2]));
  }
  if (!gather_kernel_) {
    MUSTER_ASSIGN_OR_RETURN(gather_kernel_, driver()->Compile(GatherText()));
  }
  MUSTER_ASSIGN_OR_RETURN(const Location table, Allocate(moves.size_bytes()));
  MUSTER_RETURN_IF_ERROR(driver()->Write(std::as_bytes(moves), table.First(moves.size_bytes())));
  uint64_t longest = 0;
  for (size_t i = 2; i < moves.size(); i += 3) longest = std::max(longest, moves[i]);
  const auto commands = std::make_shared<std::vector<Command>>();
  for (size_t first = 0; first < moves.size(); first += size_t{3} * kMostClients) {
    commands->push_back(Launch{
        .kernel = gather_kernel_,
        .arguments = {{0}, {1}, {2, first * sizeof(uint64_t)}},
        .blocks = static_cast<int64_t>((longest + kBytesOfBlock - 1) / kBytesOfBlock),
        .clients = static_cast<int>(std::min<size_t>((moves.size() - first) / 3, kMostClients))});
  }
  return driver()->Run(commands, std::array{from.Part(0, from.size()), to.First(to.array->size()),
                                            table.First(moves.size_bytes())});
}

absl::StatusOr<Location> Memory::Join(std::span<const Piece> pieces) {
  size_t total = 0;
  for (const Piece& piece : pieces) total += piece.size;
  MUSTER_ASSIGN_OR_RETURN(const Location joined, Allocate(total));

  absl::flat_hash_map<const Array*, std::vector<uint64_t>> moves;
  std::vector<std::byte> unsent;  // The host's pieces that come just before `offset`.
  size_t offset = 0;
  const auto send = [&](std::span<const std::byte> bytes, size_t end) {
    return driver()->Write(bytes, joined.array->Part(end - bytes.size(), bytes.size()));
  };
  for (const Piece& piece : pieces) {
    const bool joins_on_host = !piece.location.array && piece.size < kSmallestSentAlone;
    if (!joins_on_host) MUSTER_RETURN_IF_ERROR(send(std::exchange(unsent, {}), offset));
    if (joins_on_host) {
      unsent.insert(unsent.end(), piece.on_host, piece.on_host + piece.size);
    } else if (piece.location.array) {
      std::vector<uint64_t>& list = moves[piece.location.array.get()];
      list.insert(list.end(), {piece.location.offset, offset, piece.size});
    } else {
      MUSTER_RETURN_IF_ERROR(send({piece.on_host, piece.size}, offset + piece.size));
    }
    offset += piece.size;
  }
  MUSTER_RETURN_IF_ERROR(send(unsent, offset));
  if (total == 0) return joined;
  for (const auto& [from, list] : moves) MUSTER_RETURN_IF_ERROR(Gather(*from, joined, list));
  return joined;
}

absl::StatusOr<Location> Memory::Stack(std::span<Tensor* const> tensors) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Piece> pieces, PiecesOf(tensors));
  const auto are_apart = [](const Piece& a, const Piece& b) {
    return a.location.array != b.location.array || a.location.offset + a.size != b.location.offset;
  };
  const bool lie_so =
      pieces[0].location.array && std::ranges::adjacent_find(pieces, are_apart) == pieces.end();
  return lie_so ? pieces[0].location : Join(pieces);
}

absl::StatusOr<Location> Memory::StackForWriting(std::span<Tensor* const> tensors) {
  const auto is_own = [&](const Tensor* tensor) {
    const DeviceTensor* const elsewhere = AsDeviceTensor(*tensor);
    return elsewhere != nullptr && tensor->unique() &&
           elsewhere->array == AsDeviceTensor(*tensors[0])->array &&
           elsewhere->array.use_count() == std::ssize(tensors);
  };
  // Tensors that are each the only holder of their part of an array cannot overlap in a Stack.
  if (std::ranges::all_of(tensors, is_own)) {
    MUSTER_ASSIGN_OR_RETURN(const Location stacked, Stack(tensors));
    stacked.array->ForgetReads();
    return stacked;
  }
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Piece> pieces, PiecesOf(tensors));
  return Join(pieces);
}

absl::Status Memory::Place(std::span<Tensor* const> tensors) {
  const internal::TensorSpec spec = SpecOf(*tensors[0]);
  const auto differs = [&](const Tensor* tensor) { return SpecOf(*tensor) != spec; };
  if (!IsPlain(spec.dtype) || std::ranges::any_of(tensors, differs)) return absl::OkStatus();

  const size_t size = BytesOf(spec);
  const size_t stride = AreIdentical(tensors) ? 0 : size;
  const std::span distinct = stride == 0 ? tensors.first(1) : tensors;
  MUSTER_ASSIGN_OR_RETURN(Location location, Stack(distinct));
  if (location.array->size() > size * distinct.size() && !location.array->resident) {
    const Piece part{.location = location, .size = size * distinct.size()};
    MUSTER_ASSIGN_OR_RETURN(location, Join({&part, 1}));
  }
  for (size_t i = 0; i < tensors.size(); ++i) *tensors[i] = location.AsTensor(spec, i * stride);
  return absl::OkStatus();
}

}  // namespace muster::gpu
