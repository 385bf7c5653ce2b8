#include "tests/builder/programs.h"

#include "muster/builder/builder.h"

namespace muster::testing {
namespace {

using X = const Expr&;

Expr Plus(X a, X b) { return a + b; }
Expr Same(X x) { return x; }

// The elements of a sequence of integers, as a vector.
Expr Collect(X sequence) {
  const Type empty = Type::Tensor(sequence.type().element().dtype(), {0});
  return Reduce(sequence, Zeros(empty),
                [](X all, X x) { return Concatenate({all, Reshape(x, {-1})}); });
}

std::vector<Program> DynamicShapePrograms() {
  return {
      {"a reshape to sizes from the argument", 3, [](X n) { return Reshape(Range(0, 6), {-1, n}); },
       "[[0,1,2],[3,4,5]]"},
      {"a reshape to a vector of sizes", Tensor::Vector<int64_t>({2, 1}),
       [](X sizes) { return Reshape(Range(0, 2), sizes); }, "[[0],[1]]"},
      {"zeros and copies of a dynamic shape", 2,
       [](X n) { return Tuple({Zeros({n, 1}, DType::kInt32), BroadcastTo(n, {n})}); },
       "<[[0],[0]],[2,2]>"},
      {"a slice at a dynamic place", 1, [](X n) { return Slice(Range(0, 5), {n}, {n + 2}); },
       "[1,2,3]"},
      {"random tensors of a dynamic shape", 4000,
       [](X n) {
         const Expr uniform = RandomUniform({n, 2});
         const Expr normal = RandomNormal(ShapeOf(uniform), DType::kFloat64);
         return Tuple({ShapeOf(normal), All(uniform >= 0 && uniform < 1),
                       Abs(Mean(uniform) - 0.5) < 0.05, Abs(Mean(Square(normal)) - 1) < 0.2});
       },
       "<[4000,2],true,true,true>"},
  };
}

Value Words(std::initializer_list<std::string> words) { return Tensor::Vector(words); }

std::vector<Program> StringPrograms() {
  return {
      {"numbers to text and back", 2.5F,
       [](X x) {
         return Tuple({AsString(Tuple({x, 7, true}), 2), StringToNumber(AsString(x)),
                       StringToNumber(Constant("-12"), DType::kInt64)});
       },
       "<<'2.50','7','true'>,2.5,-12>"},
      {"text is counted, cut and cased by character", " Été ",
       [](X x) {
         const Expr word = StringStrip(x);
         const Expr changed = Stack({StringLower(word), StringUpper(word), Substring(word, -2, 5)});
         return Tuple({StringLength(word), Equal(changed, Constant(Words({"été", "ÉTÉ", "té"})))});
       },
       "<3,[true,true,true]>"},
      {"splitting and joining", Words({"a  b c", "d"}),
       [](X x) {
         const Expr pieces = StringSplit(x);
         return Tuple({pieces, ReduceJoin(pieces, -1, "+"), StringJoin({x, Constant("z")}, "/"),
                       StringSplit(Constant("1,,2"), ",")});
       },
       "<[['a','b','c'],['d','','']],['a+b+c','d++'],['a  b c/z','d/z'],['1','','2']>"},
      {"patterns", Words({"ab12", "x"}),
       [](X x) {
         return Tuple({RegexReplace(x, "([0-9])", "<\\1>"), RegexFullMatch(x, "[a-z]+")});
       },
       "<['ab<1><2>','x'],[false,true]>"},
      {"hash buckets", Words({"Hello", "TensorFlow", "2.x"}),
       [](X x) { return StringToHashBucket(x, 3); }, "[0,2,2]"},
  };
}

std::vector<Program> ControlPrograms() {
  return {
      {"a branch guards what is in it", 0,
       [](X n) { return If(n > 0, [&] { return FloorDivide(6, n); }, [] { return -1; }); }, "-1"},
      {"plain numbers follow the other branch", 2.5,
       [](X x) { return If(x < 0, [] { return Tuple({0, 1}); }, [&] { return Tuple({x, 0.5}); }); },
       "<2.5,0.5>"},
      {"case", 7,
       [](X n) {
         const std::vector<Body> branches = {[&] { return n; }, [&] { return -n; },
                                             [] { return 0; }};
         return Tuple({Case(n - 6, branches), Case(n, branches)});
       },
       "<-7,0>"},
      {"nested loops read from outside", 4,
       [](X n) {
         const auto below_n = [&](X i, X) { return i < n; };
         return While(Tuple({0, 0}), below_n, [&](X i, X total) {
           const auto add_i = [&](X j, X sum) { return Tuple({j + 1, sum + i}); };
           return Tuple({i + 1, While(Tuple({0, total}), below_n, add_i)[1]});
         })[1];
       },
       "24"},
      {"a loop's state may grow", Tensor::Vector({1}),
       [](X x) {
         return While(
             x, [](X v) { return ElementCount(v) < 4; },
             [](X v) { return Concatenate({v, v + 1}); });
       },
       "[1,2,2,3]"},
      {"functions", 3,
       [](X n) {
         const auto scale = [&](X x) { return x * n; };
         return CallFunction(CallFunction(2, scale), scale);
       },
       "18"},
      {"variables keep the order written", 5,
       [](X n) {
         const Variable v(Tuple({{"sum", 0}, {"half", 0.5}}));
         const Variable other(100);
         const Expr before = v.Read();
         While(
             0, [&](X i) { return i < n; },
             [&](X i) {
               v.AssignAdd(Tuple({i, 1}));
               return i + 1;
             });
         const Expr after = v.Read();
         If(n > 0, [&] { return (v.Assign(before * 2), Expr()); }, [] { return Expr(); });
         return Tuple({before, after, v.Read(), other.Read()});
       },
       "<<sum=0,half=0.5>,<sum=10,half=5.5>,<sum=0,half=1>,100>"},
      {"queues", Tensor::Vector({1, 2, 3}),
       [](X x) {
         const Queue queue(Type::Tuple({Type::Tensor(DType::kInt32), Type::Tensor(DType::kBool)}),
                           8);
         queue.EnqueueMany(Tuple({x, x > 1}));
         queue.Enqueue(Tuple({9, Any(x > 5)}));
         queue.Close();
         const Expr first = queue.Dequeue();
         const Expr next = queue.DequeueMany(2);
         return Tuple({first, next, queue.Size()});
       },
       "<<1,false>,<[2,3],[true,true]>,1>"},
      {"an op by name, with several outputs, in a function", Tensor::Vector({4, 9, 7}),
       [](X x) {
         Assert(All(x > 0), "all must be positive");
         return CallFunction(x, [](X v) {
           return RawOp("TopKV2", {v, 2}, {{"T", v.dtype()}},
                        *Type::Parse("<top=int32[2],at=int32[2]>"));
         });
       },
       "<top=[9,7],at=[1,2]>"},
      {"an op by name that takes a function", 3,
       [](X n) {
         const Type number = Type::Tensor(DType::kInt64);
         return Collect(RawOp("TakeWhileDataset", {Count(n, 100)},
                              {{"Targuments", Attr()},
                               {"output_types", std::vector{DType::kInt64}},
                               {"output_shapes", std::vector{PartialShape()}}},
                              Type::Sequence(number),
                              {{"predicate", {number, [](X i) { return i < 6; }}}}));
       },
       "[3,4,5]"},
  };
}

std::vector<Program> SequencePrograms() {
  return {
      {"stages", int64_t{3},
       [](X n) {
         const Expr even = Filter(Count(0, 10), [](X i) { return Equal(i % 2, 0); });
         const Expr scaled = Map(Skip(even, 1), [&](X i) { return i * n; });
         return Collect(Chain(Take(Repeat(scaled, -1), 5),
                              FlatMap(Count(1, n), [](X i) { return Count(0, i); })));
       },
       "[6,12,18,24,6,0,0,1]"},
      {"batches", Tensor::Vector({1, 2, 3, 4, 5}),
       [](X x) {
         return Tuple({Collect(Map(Batch(Slices(x), 2), [](X batch) { return Sum(batch); })),
                       Collect(Unbatch(Batch(Slices(x), 2, /*drop_remainder=*/true)))});
       },
       "<[3,7,5],[1,2,3,4]>"},
      {"names out of sorted order", Tensor::Vector({1, 2}),
       [](X x) {
         const Expr rows = Slices(Tuple({{"z", x}, {"a", 10 * x}}));
         const Expr mapped = Map(rows, [](X z, X a) { return Tuple({{"y", z}, {"b", a + 1}}); });
         return Reduce(
             Zip(Tuple({{"q", mapped}, {"p", Slices(-x)}})), Tuple({{"n", 0}, {"m", 0}, {"l", 0}}),
             [](X sums, X e) { return sums + Tuple({e["q"]["y"], e["q"]["b"], e["p"]}); });
       },
       "<n=3,m=32,l=-3>"},
      {"a seeded shuffle", 6, [](X n) { return Collect(Shuffle(Count(0, n), 6, /*seed=*/0)); },
       "[5,1,2,0,4,3]"},
      {"stages that change a variable", 4,
       [](X n) {
         const Variable calls(0);
         const Expr counted = Map(Count(0, n), [&](X i) { return (calls.AssignAdd(1), i); });
         Reduce(counted, int64_t{0}, Plus);
         return calls.Read();
       },
       "4"},
      {"the sequence intrinsics", int64_t{4},
       [](X n) {
         const Computation square = *Build("int64", Square);
         const Expr squares = SequenceMap(Count(0, n), [&](X i) { return Call(square, i) + n; });
         return Tuple({SequenceSum(squares),
                       SequenceReduce(squares, n, [](X a, X b) { return 2 * a - b; })});
       },
       "<30,-17>", /*portable=*/false},
  };
}

}  // namespace

std::vector<Program> GraphPrograms() {
  std::vector<Program> all;
  for (const auto& family :
       {ControlPrograms(), SequencePrograms(), DynamicShapePrograms(), StringPrograms()}) {
    all.insert(all.end(), family.begin(), family.end());
  }
  return all;
}

std::vector<Program> FederatedPrograms() {
  const Value numbers = Value::AtClients({1, 2, 6});
  const auto pair = [](float x, double y) {
    return Value::Tuple({Tensor::Vector({x, -x}), y}, {"x", "y"});
  };
  const Value pairs = Value::AtClients({pair(1, 8), pair(2, 0), pair(6, 1)});
  const auto select = [](auto selector) {
    return [selector](X n) {
      const Expr table =
          FederatedValue(Constant(Tensor::Vector({0, 10, 20, 30})), Placement::kServer);
      const Expr keys = FederatedMap(n, [](X i) { return Stack({i % 4, 3}); });
      const Expr slices = selector(keys, FederatedValue(3, Placement::kServer), table,
                                   [](X source, X key) { return Gather(source, key); });
      return FederatedMap(slices, Collect);
    };
  };
  return {
      {"sum, mean, min and max", pairs,
       [](X x) {
         return FederatedZip(
             Tuple({FederatedSum(x), FederatedMean(x), FederatedMin(x), FederatedMax(x["y"])}));
       },
       "<<x=[9,-9],y=9>,<x=[3,-3],y=3>,<x=[1,-6],y=0>,8>@SERVER"},
      {"a weighted mean", Value::Tuple({pairs, Value::AtClients({2, 1, 1})}), FederatedWeightedMean,
       "<x=[2.5,-2.5],y=4.25>@SERVER"},
      {"broadcast, zip and map", Value::Tuple({Value::AtServer(10), numbers}),
       [](X s, X n) {
         return FederatedMap(Tuple({FederatedBroadcast(FederatedMap(s, Square)), n}), Plus);
       },
       "{101,102,106}@CLIENTS"},
      {"a map reads unplaced values", Value::Tuple({3, numbers}),
       [](X k, X n) {
         const Expr twice = 2 * k;
         return FederatedMap(FederatedSum(FederatedMap(n, [&](X i) { return i * k + twice; })),
                             [&](X total) { return total - twice; });
       },
       "39@SERVER"},
      {"eval and value", numbers,
       [](X n) {
         const Expr ones = FederatedEval([] { return 1; }, Placement::kClients);
         const Expr tens =
             FederatedValue(Zeros(Type::Tensor(DType::kInt32, {2})) + 10, Placement::kClients);
         return Tuple({FederatedSum(Tuple({ones, tens, n})),
                       FederatedEval([] { return 7; }, Placement::kServer)});
       },
       "<<3,[30,30],9>@SERVER,7@SERVER>"},
      {"an aggregate whose state grows", numbers,
       [](X n) {
         return FederatedAggregate(
             n, Zeros(Type::Tensor(DType::kInt32, {0})),
             [](X all, X i) { return Concatenate({all, Stack({i})}); },
             [](X a, X b) { return Concatenate({a, b}); }, [](X all) { return -all; });
       },
       "[-1,-2,-6]@SERVER"},
      {"an aggregate that reads unplaced values", Value::Tuple({3, numbers}),
       [](X k, X n) {
         return FederatedAggregate(n, 0, [&](X sum, X i) { return sum + k * i; }, Plus, Same);
       },
       "27@SERVER", /*portable=*/false},
      {"calls between graphs", Value::Tuple({3, numbers}),
       [](X k, X n) {
         const Computation twice = *Build("<x=int32>", [](X x) { return 2 * x["x"]; });
         const Computation total = *Build("{int32}@CLIENTS", FederatedSum);
         const Expr shared = k + 1;
         return Tuple({Call(twice, Tuple({shared})) + shared, Call(total, n)});
       },
       "<12,9@SERVER>"},
      {"select", numbers, select(FederatedSelect), "{[10,30],[20,30],[20,30]}@CLIENTS"},
      {"secure select", numbers, select(FederatedSecureSelect), "{[10,30],[20,30],[20,30]}@CLIENTS",
       /*portable=*/false},
      {"secure sums", numbers,
       [](X n) {
         const Expr both = Tuple({n, FederatedMap(n, [](X i) { return Cast(i, DType::kInt64); })});
         return FederatedZip(Tuple({FederatedSecureSum(both, 6), FederatedSecureSumBitwidth(n, 3),
                                    FederatedSecureModularSum(both, Tuple({7, 8}))}));
       },
       "<<9,9>,9,<2,1>>@SERVER", /*portable=*/false},
  };
}

}  // namespace muster::testing
