"""Small computations that ask for as much as one likes. Most take nothing and give an int32."""

from wire_values import INT32, number

INT32S = {"list": {"type": ["DT_INT32"]}}
INT64S = {"list": {"type": ["DT_INT64"]}}
SCALARS = {"list": {"shape": [{}]}}


def node(name, op, *inputs, **attrs):
    return {"name": name, "op": op, "input": inputs, "attr": attrs}


def constant(name, dtype, values, shape=()):
    field = {"DT_INT32": "int_val", "DT_INT64": "int64_val", "DT_STRING": "string_val"}[dtype]
    tensor = {"dtype": dtype, "tensor_shape": {"dim": [{"size": size} for size in shape]}, field: values}
    return node(name, "Const", dtype={"type": dtype}, value={"tensor": tensor})


def function(name, parameters, nodes, results):
    """`parameters` maps names to dtypes, and `results` tensors to dtypes."""
    signature = {
        "name": name,
        "input_arg": [{"name": key, "type": dtype} for key, dtype in parameters.items()],
        "output_arg": [{"name": f"r{i}", "type": dtype} for i, dtype in enumerate(results.values())],
    }
    return {"signature": signature, "node_def": nodes, "ret": {f"r{i}": source for i, source in enumerate(results)}}


def call(name, callee, argument):
    return node(name, "PartitionedCall", argument, f={"func": {"name": callee}}, Tin=INT32S, Tout=INT32S)


def leaf(pb, nodes, functions=()):
    """The result is the last node's."""
    graph = pb.graph.GraphDef(node=nodes, library={"function": functions})
    packed = {"type_url": "type.googleapis.com/tensorflow.GraphDef", "value": graph.SerializeToString()}
    result = {"tensor": {"tensor_name": nodes[-1]["name"] + ":0"}}
    return {"type": {"function": {"result": INT32}}, "leaf": {"graph_def": packed, "result": result}}


def sum_of_ones(pb, count):
    """Fills a tensor of 4 * count bytes."""
    nodes = [constant("n", "DT_INT64", [count], [1]), constant("one", "DT_INT32", [1])]
    nodes += [constant("axis", "DT_INT32", [0]), node("ones", "Fill", "n", "one"), node("sum", "Sum", "ones", "axis")]
    return leaf(pb, nodes)


def sum_of_constant(pb, count):
    nodes = [constant("ones", "DT_INT32", [1], [count]), constant("axis", "DT_INT32", [0])]
    return leaf(pb, [*nodes, node("sum", "Sum", "ones", "axis")])


def doubled_text(pb, times):
    """The length of a string of 2 ** times bytes."""
    nodes = [constant("s0", "DT_STRING", [b"x"])]
    nodes += [node(f"s{i + 1}", "StringJoin", f"s{i}", f"s{i}", N={"i": 2}) for i in range(times)]
    return leaf(pb, [*nodes, node("length", "StringLength", f"s{times}")])


def tiled_text(pb, count):
    """The total length of `count` strings of 500 bytes."""
    nodes = [constant("s", "DT_STRING", [b"x" * 500], [1]), constant("n", "DT_INT32", [count], [1])]
    nodes += [node("all", "Tile", "s", "n"), node("lengths", "StringLength", "all"), constant("axis", "DT_INT32", [0])]
    return leaf(pb, [*nodes, node("sum", "Sum", "lengths", "axis")])


def chain(pb, nodes):
    """Negates 1 in a graph of that many nodes."""
    steps = [node(f"n{i}", "Neg", f"n{i - 1}") for i in range(1, nodes)]
    return leaf(pb, [constant("n0", "DT_INT32", [1]), *steps])


def nested_calls(pb, depth, calls=1):
    """Gives 7 through `depth` functions, each of which calls the next one `calls` times."""
    functions = [function("f1", {"x": "DT_INT32"}, [node("y", "Abs", "x")], {"y:y:0": "DT_INT32"})]
    for level in range(2, depth + 1):
        body = [call(f"c{i}", f"f{level - 1}", f"c{i - 1}:output:0" if i else "x") for i in range(calls)]
        functions.append(function(f"f{level}", {"x": "DT_INT32"}, body, {f"c{calls - 1}:output:0": "DT_INT32"}))
    return leaf(pb, [constant("seven", "DT_INT32", [7]), call("y", f"f{depth}", "seven")], functions)


def recursion(pb):
    itself = function("f", {"x": "DT_INT32"}, [call("c", "f", "x")], {"c:output:0": "DT_INT32"})
    return leaf(pb, [constant("seven", "DT_INT32", [7]), call("y", "f", "seven")], [itself])


def nested_loops(pb, depth):
    """Counts 1 down to 0 in the innermost of `depth` loops. With a depth of 0, one loop never ends."""

    def loop(start, body):
        names = {"cond": {"func": {"name": "positive"}}, "body": {"func": {"name": body}}}
        return node("loop", "While", start, T=INT32S, **names)

    x = {"x": "DT_INT32"}
    positive = [constant("zero", "DT_INT32", [0]), node("c", "Greater", "x", "zero:output:0")]
    less = [constant("step", "DT_INT32", [min(depth, 1)]), node("y", "Sub", "x", "step:output:0")]
    functions = [
        function("positive", x, positive, {"c:z:0": "DT_BOOL"}),
        function("b1", x, less, {"y:z:0": "DT_INT32"}),
    ]
    for level in range(2, depth + 1):
        functions.append(function(f"b{level}", x, [loop("x", f"b{level - 1}")], {"loop:output:0": "DT_INT32"}))
    return leaf(pb, [constant("one", "DT_INT32", [1]), loop("one", f"b{max(depth, 1)}")], functions)


def counted_dataset(pb, repeats, chosen=False):
    """Counts a dataset of one element, repeated; -1 is for ever. If `chosen`, 2,000 of them are picked."""
    layout = {"output_types": INT64S, "output_shapes": SCALARS}
    nodes = [constant("zero", "DT_INT64", [0]), constant("repeats", "DT_INT64", [repeats])]
    nodes.append(node("one", "TensorDataset", "zero", Toutput_types=INT64S, output_shapes=SCALARS))
    nodes.append(node("many", "RepeatDataset", "one", "repeats", **layout))
    if chosen:
        nodes += [constant("n", "DT_INT64", [2000]), node("choices", "RepeatDataset", "one", "n", **layout)]
        nodes.append(node("picked", "DirectedInterleaveDataset", "choices", "many", N={"i": 1}, **layout))
    step = [constant("one", "DT_INT32", [1]), node("y", "AddV2", "count", "one:output:0")]
    count = function("count", {"count": "DT_INT32", "x": "DT_INT64"}, step, {"y:z:0": "DT_INT32"})
    attrs = {"Tstate": INT32S, "Targuments": {"list": {}}, "output_types": INT32S, "output_shapes": SCALARS}
    reduce = node("total", "ReduceDataset", nodes[-1]["name"], "start", f={"func": {"name": "count"}}, **attrs)
    return leaf(pb, [*nodes, constant("start", "DT_INT32", [0]), reduce], [count])


def first_row(pb, database, query):
    """The one row of a query with one column."""
    layout = {"output_types": INT32S, "output_shapes": SCALARS}
    texts = {"driver": "sqlite", "database": database, "query": query}
    nodes = [constant(name, "DT_STRING", [text.encode()]) for name, text in texts.items()]
    nodes.append(node("rows", "SqlDataset", *texts, **layout))
    return leaf(pb, [*nodes, node("row", "DatasetToSingleElement", "rows", **layout)])


def doubled_tuple(times):
    """Gives a tuple of two of a tuple of two of ... 7, rather than an int32."""
    locals_ = [{"name": "t0", "value": {"literal": {"value": number(7)["array"]}}}]
    for i in range(times):
        half = {"value": {"reference": {"name": f"t{i}"}}}
        locals_.append({"name": f"t{i + 1}", "value": {"tuple": {"element": [half, half]}}})
    return {"lambda": {"result": {"block": {"local": locals_, "result": {"reference": {"name": f"t{times}"}}}}}}


def many_maps(count):
    """Takes a value at the server, and applies the identity to it `count` times."""
    x = {"reference": {"name": "x"}}
    pair = {"tuple": {"element": [{"value": {"lambda": {"parameter_name": "x", "result": x}}}, {"value": x}]}}
    step = {"name": "x", "value": {"call": {"function": {"intrinsic": {"uri": "federated_apply"}}, "argument": pair}}}
    return {"lambda": {"parameter_name": "x", "result": {"block": {"local": [step] * count, "result": x}}}}
