"""What each instruction of PTX does, as C. `native/instructions.h` has the functions that this code calls."""

from __future__ import annotations

from collections.abc import Callable

from .ir import Unsupported
from .ptx_operands import Statement, c_type, elements_of, is_float, stored, width_of

# In a formula, {0} and so on are the operands as numbers, and {n} is their width.
_FLOATS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "abs": "__builtin_fabs({0})",
    "min": "__builtin_fmin({0}, {1})",
    "max": "__builtin_fmax({0}, {1})",
    "min.NaN": "__builtin_elementwise_minimum({0}, {1})",
    "max.NaN": "__builtin_elementwise_maximum({0}, {1})",
    "rcp": "1 / {0}",
    "sqrt": "__builtin_elementwise_sqrt({0})",
    "rsqrt": "1 / __builtin_elementwise_sqrt({0})",
    "copysign": "__builtin_copysign({1}, {0})",
    **dict.fromkeys(("fma", "mad"), "__builtin_elementwise_fma({0}, {1}, {2})"),
    **{name: f"__builtin_{name}f({{0}})" for name in ("sin", "cos", "tanh")},
    "ex2": "__builtin_exp2f({0})",
    "lg2": "__builtin_log2f({0})",
}
_INTEGERS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "add.sat": "clamped((s64){0} + {1}, INT32_MIN, INT32_MAX)",
    "sub.sat": "clamped((s64){0} - {1}, INT32_MIN, INT32_MAX)",
    "mul.lo": "{0} * {1}",
    "mad.lo": "{0} * {1} + {2}",
    "mul.hi": "(__int128){0} * {1} >> {n}",
    "mad.hi": "((__int128){0} * {1} >> {n}) + {2}",
    "div": "{0} / {1}",
    "rem": "{0} % {1}",
    "neg": "-{0}",
    "abs": "{0} < 0 ? -{0} : {0}",
    "min": "SMALLER({0}, {1})",
    "max": "LARGER({0}, {1})",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "cnot": "!{0}",
    "shl": "shifted_left({0}, {1})",
    "shr": "{0} < 0 ? (s64){0} >> SMALLER((u32){1}, 63u) : shifted_right({0}, {1})",
    "popc": "__builtin_popcountll({0})",
    "clz": "leading_zeros({0}, {n})",
    "brev": "__builtin_bitreverse{n}({0})",
    "bfind": "{n} - 1 - (s64)leading_zeros({0} < 0 ? ~{0} : {0}, {n})",
    "bfe": "({2} & 255) ? (__typeof__({0}))shifted_left({0}, {n} - SMALLER((u32)({1} & 255) + (u32)({2} & 255), {n}u))"
    " >> LARGER({n} - (s32)({2} & 255), SMALLER((s32)({1} & 255), {n} - 1)) : 0",
    "bfi": "{1} ^ (({1} ^ shifted_left({0}, {2} & 255)) & shifted_left(lowest_bits({3} & 255), {2} & 255))",
    "bmsk.clamp": "shifted_left(lowest_bits({1}), {0})",
    "prmt": "permuted({0}, {1}, {2})",
    "lop3": "looked_up({0}, {1}, {2}, {3})",
    "shf.l.wrap": "((u64){1} << 32 | {0}) << ({2} & 31) >> 32",
    "shf.r.wrap": "((u64){1} << 32 | {0}) >> ({2} & 31)",
    "shf.l.clamp": "((u64){1} << 32 | {0}) << SMALLER({2}, 32u) >> 32",
    "shf.r.clamp": "((u64){1} << 32 | {0}) >> SMALLER({2}, 32u)",
}
_SIGNS = {"eq": "==", "neu": "!=", "lt lo": "<", "le ls": "<=", "gt hi": ">", "ge hs": ">="}
_COMPARISONS = {
    **{name: f"{{0}} {sign} {{1}}" for names, sign in _SIGNS.items() for name in names.split()},
    "ltu": "!({0} >= {1})",
    "leu": "!({0} > {1})",
    "gtu": "!({0} <= {1})",
    "geu": "!({0} < {1})",
    "ne": "({0} < {1}) | ({0} > {1})",
    "equ": "!(({0} < {1}) | ({0} > {1}))",
    "num": "({0} == {0}) & ({1} == {1})",
    "nan": "({0} != {0}) | ({1} != {1})",
}
_UPDATES = {"exch": "{1}", "cas": "{0} == {1} ? {2} : {0}", "inc": "{0} >= {1} ? 0 : {0} + 1"}
_UPDATES["dec"] = "({0} == 0) | ({0} > {1}) ? {1} : {0} - 1"
_ROUNDINGS = {"rn": "NEAREST", "rz": "TOWARD_ZERO", "rm": "DOWNWARD", "rp": "UPWARD"}
_TO_WHOLE_NUMBERS = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
# The bits of the exponent and of the fraction, and whether there are infinities.
_FORMATS = {
    "f32": "8, 23, {}, 1",
    "f16": "5, 10, {}, 1",
    "bf16": "8, 7, {}, 1",
    "e5m2": "5, 2, {}, 1",
    "e4m3": "4, 3, {}, 0",
}
_SCOPES = r"cta|gpu|sys|cluster|global|nc|ca|cg|cs|cv|lu|wb|wt|weak|L1::.*|L2::.*"
_ORDERINGS = r"relaxed|acquire|release|acq_rel"
_SHARED = r"shared(::cta)?"


def translate(statement: Statement) -> str:
    handle = _HANDLERS.get(statement.name, _arithmetic)
    try:
        code = handle(statement)
    except (KeyError, IndexError, ValueError):
        raise Unsupported from None
    if statement.modifiers:
        raise Unsupported
    return code


def _lanes(kind: str) -> range:
    return range(2 if kind.endswith("x2") else 1)


def _packed(lanes: list[str], kind: str) -> str:
    return " | ".join(f"({each}) << {index * width_of(kind) // len(lanes)}" for index, each in enumerate(lanes))


def _limited(statement: Statement) -> str:
    """A formula for what `.sat` and `.relu` make of a float."""
    return (
        "within_0_and_1({})"
        if statement.take("sat")
        else "__builtin_elementwise_maximum((double)({}), 0.0)"
        if statement.take("relu")
        else "{}"
    )


def _arithmetic(statement: Statement) -> str:
    target, *sources = statement.operands
    kind, limited = statement.types[0], "{}"
    if statement.take("wide") or statement.take("cc") or statement.name in ("addc", "subc"):
        return _wide(statement)
    if is_float(kind):
        statement.take("rn|approx|full|ftz")
        limited = _limited(statement)
    formula = (_FLOATS if is_float(kind) else _INTEGERS)[".".join([statement.name, *statement.modifiers])]
    statement.modifiers = []
    lanes = []
    for lane in _lanes(kind):
        values = [statement.value(each, kind, lane) for each in sources]
        lanes.append(stored(limited.format(formula.format(*values, n=width_of(kind))), kind.removesuffix("x2")))
    return f"{statement.bits(target)} = {_packed(lanes, kind)};"


def _wide(statement: Statement) -> str:
    """A product of twice the width, or a sum with a carry."""
    target, *sources = statement.operands
    kind = statement.types[0]
    if statement.name in ("mul", "mad") and width_of(kind) < 64:
        addend = statement.bits(sources[2]) if statement.name == "mad" else "0"
        return f"{statement.bits(target)} = (s64){statement.value(sources[0], kind)} * {statement.value(sources[1], kind)} + {addend};"
    sign, carry = {"add": "+", "sub": "-"}[statement.name[:3]], "carry" if statement.name.endswith("c") else "0"
    a, b = (statement.value(each, f"u{width_of(kind)}") for each in sources)
    whole = f"__int128 whole = (__int128){a} {sign} {b} {sign} {carry};"
    return f"{whole} carry = whole >> {width_of(kind)} & 1; {statement.bits(target)} = {stored('whole', kind)};"


def _dot_product(statement: Statement) -> str:
    target, a, b, total = map(statement.bits, statement.operands)
    is_a_signed, is_b_signed = (int(each.startswith("s")) for each in statement.types)
    return f"{target} = dot_product({a}, {is_a_signed}, {b}, {is_b_signed}, {total});"


def _move(statement: Statement) -> str:
    (kind,), (targets, sources) = statement.types, map(elements_of, statement.operands)
    each_source, each_target = width_of(kind) // len(sources), width_of(kind) // len(targets)
    whole = _packed([f"{statement.bits(each, kind)} & lowest_bits({each_source})" for each in sources], kind)
    whole = statement.bits(sources[0], kind) if len(sources) == 1 and each_source == 64 else whole
    parts = (f"{statement.bits(each)} = whole >> {index * each_target};" for index, each in enumerate(targets))
    return f"u64 whole = {whole}; {' '.join(parts)}"


def _select(statement: Statement) -> str:
    target, a, b, predicate = (statement.bits(each, statement.types[0]) for each in statement.operands)
    return f"{target} = {predicate} ? {a} : {b};"


def _compare(statement: Statement) -> str:
    targets, *sources = statement.operands
    kind, formula = statement.types[-1], _COMPARISONS[statement.take("|".join(_COMPARISONS))]
    sign = {"and": "&", "or": "|", "xor": "^", "": ""}[statement.take("and|or|xor")]
    statement.take("ftz")
    combined = f" {sign} {statement.value(sources[2], 'pred')}" if sign else ""
    tests = [
        f"({formula.format(*(statement.value(each, kind, lane) for each in sources[:2]))})" for lane in _lanes(kind)
    ]
    if statement.name == "setp":
        results = [f"{each}{combined}" for each in (tests if len(tests) > 1 else [tests[0], f"!{tests[0]}"])]
        kept = "".join(f"bool test{index} = {result}; " for index, result in enumerate(results))
        return kept + " ".join(
            f"{statement.bits(each)} = test{index};" for index, each in enumerate(targets.split("|"))
        )
    result = statement.types[0]
    true = (
        stored("1", result.removesuffix("x2")) if is_float(result) else f"lowest_bits({width_of(result) // len(tests)})"
    )
    return f"{statement.bits(targets)} = {_packed([f'({each}{combined}) ? {true} : 0' for each in tests], result)};"


def _convert(statement: Statement) -> str:
    (to, source_kind), (target, *sources) = statement.types, statement.operands
    statement.take("ftz")
    rounding, whole = statement.take("|".join(_ROUNDINGS)), statement.take("|".join(_TO_WHOLE_NUMBERS))
    # Of two operands, the first goes into the upper half.
    values = [statement.value(each, source_kind, lane) for each in reversed(sources) for lane in _lanes(source_kind)]
    values = [f"__builtin_{_TO_WHOLE_NUMBERS[whole]}({each})" for each in values] if whole else values
    if not is_float(to):
        return f"{statement.bits(target)} = {stored(_as_integer(statement, values[0], to, source_kind), to)};"
    saturates, limited, element = int(bool(statement.take("satfinite"))), _limited(statement), to.removesuffix("x2")
    is_plain = rounding in ("", "rn") and not saturates and (source_kind != "f64" or element in ("f32", "f64"))
    if element == "tf32" and statement.take("rna"):
        template = "(to_f32({}) + 0x1000) & ~0x1fffu"
    elif is_plain and element in ("f16", "bf16", "f32", "f64"):
        template = stored("{}", element)
    else:
        template = f"lab_pure_narrow({{}}, {_FORMATS[element].format(_ROUNDINGS[rounding or 'rn'])}, {saturates})"
    return f"{statement.bits(target)} = {_packed([template.format(limited.format(each)) for each in values], to)};"


def _as_integer(statement: Statement, value: str, to: str, source_kind: str) -> str:
    is_saturated, limit = statement.take("sat") or is_float(source_kind), f"{'U' * (to[0] == 'u')}INT{width_of(to)}"
    if is_saturated and width_of(to) == 64:
        return f"saturated_{c_type(to)}({value})"
    if not is_saturated:
        return value
    wide = f"saturated_s64({value})" if is_float(source_kind) else value
    return f"clamped({wide}, {f'{limit}_MIN' if to[0] == 's' else 0}, {limit}_MAX)"


def _convert_address(statement: Statement) -> str:
    function = ("to_shared" if statement.take("to") else "from_shared") if statement.take(_SHARED) else ""
    statement.take("to|global|local|const")
    return f"{statement.bits(statement.operands[0])} = {function}({statement.bits(statement.operands[1])});"


def _is_in_space(statement: Statement) -> str:
    target, address = map(statement.bits, statement.operands)
    space = {"global": "GLOBAL", "shared": "SHARED", "local": "LOCAL"}[statement.take("global|shared|local")]
    return f"{target} = lab_call_space_of({address}) == {space};"


def _load_or_store(statement: Statement) -> str:
    is_load, (kind,) = statement.name != "st", statement.types
    registers, place = statement.operands[:2] if is_load else statement.operands[1::-1]
    elements, element = elements_of(registers), c_type(kind)
    statement.take(f"{_SCOPES}|v[248]")
    address = statement.address(place, is_shared=bool(statement.take(_SHARED)))
    qualifier = "volatile" if statement.take(f"volatile|{_ORDERINGS}") else ""
    # The first element carries the alignment of the whole vector.
    steps = [
        f"typedef {element} __attribute__((aligned({len(elements) * width_of(kind) // 8}))) First; u64 at = {address};"
    ]
    for index, each in enumerate(elements):
        memory = f"(({qualifier} {element} *)at)[{index}]" if index else f"*({qualifier} First *)at"
        register = statement.bits(each, kind)
        steps.append(f"{register} = {memory};" if is_load else f"{memory} = {register};")
    return " ".join(steps)


def _atomic(statement: Statement) -> str:
    target, place, *sources = ["_", *statement.operands] if statement.name == "red" else statement.operands
    (kind,), operation = statement.types, statement.take("add|min|max|and|or|xor|" + "|".join(_UPDATES))
    statement.take(f"{_SCOPES}|{_ORDERINGS}|noftz")
    address = statement.address(place, is_shared=bool(statement.take(_SHARED)))
    formula, element = {**(_FLOATS if is_float(kind) else _INTEGERS), **_UPDATES}[operation], kind.removesuffix("x2")
    lanes = []
    for lane in _lanes(kind):
        old = f"from_{element}(old >> {lane * width_of(element)})" if is_float(kind) else "old"
        lanes.append(stored(formula.format(old, *(statement.value(each, kind, lane) for each in sources)), element))
    return f"{statement.bits(target)} = UPDATE({c_type(kind)}, {address}, {_packed(lanes, kind)});"


def _copy(statement: Statement) -> str:
    """The copy is done at once, so that waiting for it has nothing to do."""
    if not statement.take("async"):
        raise Unsupported
    if statement.take("commit_group|wait_group|wait_all"):
        return ""
    has_hint = statement.take("L2::cache_hint")
    statement.take(f"{_SCOPES}|{_SHARED}")
    to, source = (
        statement.address(statement.operands[0], is_shared=True),
        statement.address(statement.operands[1], is_shared=False),
    )
    size, given = statement.operands[2], statement.operands[3:4] if not has_hint or len(statement.operands) > 4 else []
    # An operand that is a constant reaches this function only once it has been inlined.
    cases = " ".join(f"case {each}: COPY_AND_FILL({each}, {to}, {source}, given); break;" for each in (4, 8, 16))
    return f"u32 given = {statement.bits([*given, size][0])}; switch ({statement.bits(size)}) {{ {cases} }}"


def _shuffle(statement: Statement) -> str:
    targets, *sources = statement.operands
    value, step, shape, mask = map(statement.bits, sources)
    statement.take("sync")
    call = f"shuffle({statement.take('up|down|bfly|idx').upper()}, {mask}, {value}, {step}, {shape})"
    results = (
        f"{statement.bits(each)} = got.{part};" for each, part in zip(targets.split("|"), ("value", "is_in_range"))
    )
    return f"struct shuffled got = {call}; {' '.join(results)}"


def _across_the_warp(statement: Statement) -> str:
    target, value, mask = statement.operands
    statement.take("sync")
    operation, kind = statement.take("ballot|any|all|uni|add|min|max|and|or|xor"), statement.types[0]
    if not operation or is_float(kind):
        raise Unsupported
    function = f"{statement.name}_{operation}" + (f"_{c_type(kind)}" if statement.name == "redux" else "")
    return f"{statement.bits(target)} = {function}({statement.bits(mask)}, {statement.value(value, kind)});"


def _load_matrices(statement: Statement) -> str:
    targets, place = elements_of(statement.operands[0]), statement.operands[1]
    if not statement.take("m8n8") or statement.types != ["b16"]:
        raise Unsupported
    statement.take("sync|aligned|x[124]")
    transposes, address = (
        int(bool(statement.take("trans"))),
        statement.address(place, is_shared=bool(statement.take(_SHARED))),
    )
    results = (f"{statement.bits(each)} = got[{index}];" for index, each in enumerate(targets))
    return f"u32 got[4] = {{0}}; load_matrices(got, {len(targets)}, {transposes}, {address}); {' '.join(results)}"


def _multiply_matrices(statement: Statement) -> str:
    """Only of halves and of bf16, with sums in float32."""
    targets, a, b, sums = (
        [statement.bits(each, "f32") for each in elements_of(operand)] for operand in statement.operands
    )
    if not statement.take("m16n8k(8|16)") or statement.types not in (
        ["f32", each, each, "f32"] for each in ("f16", "bf16")
    ):
        raise Unsupported
    statement.take("sync|aligned|row|col")
    is_bf16 = int("bf16" in statement.types)
    steps = [f"float sums[] = {{{', '.join(f'from_f32({each})' for each in sums)}}};"]
    steps += [f"multiply_matrices(sums, {is_bf16}, {a[2 * k]}, {a[2 * k + 1]}, {each});" for k, each in enumerate(b)]
    return " ".join([*steps, *(f"{each} = to_f32(sums[{index}]);" for index, each in enumerate(targets))])


def _barrier(statement: Statement) -> str:
    operands = list(map(statement.bits, statement.operands))
    if statement.take("warp") and statement.take("sync"):
        return f"lab_call_meet({operands[0]}, 0);"
    statement.take("cta")
    # The runtime takes a number from 16 on for a barrier that a warp may reach at several places.
    number = operands[0] if statement.take("aligned") or statement.name == "bar" else f"{operands[0]} + 16"
    if statement.take("arrive"):
        return f"lab_call_arrive({number}, {operands[1]});"
    statement.take("sync")
    return f"lab_call_barrier({number}, {operands[1] if len(operands) > 1 else 0}, 0);"


def _always(code: str) -> Callable[[Statement], str]:
    def translate_whatever_its_modifiers(statement: Statement) -> str:
        statement.modifiers = []
        return code.format(*map(statement.bits, statement.operands[: code.count("{}")]))

    return translate_whatever_its_modifiers


_HANDLERS: dict[str, Callable[[Statement], str]] = {
    "mov": _move,
    "selp": _select,
    "dp4a": _dot_product,
    "cvt": _convert,
    "cvta": _convert_address,
    "isspacep": _is_in_space,
    "cp": _copy,
    "shfl": _shuffle,
    "ldmatrix": _load_matrices,
    "mma": _multiply_matrices,
    "activemask": _always("{} = lab_call_active_lanes();"),
    "nanosleep": _always("lab_call_pause();"),
    **dict.fromkeys(("set", "setp"), _compare),
    **dict.fromkeys(("ld", "ldu", "st"), _load_or_store),
    **dict.fromkeys(("atom", "red"), _atomic),
    **dict.fromkeys(("vote", "redux"), _across_the_warp),
    **dict.fromkeys(("bar", "barrier"), _barrier),
    **dict.fromkeys(("trap", "brkpt"), _always("lab_call_trap();")),
    **dict.fromkeys(("membar", "fence", "prefetch", "prefetchu", "griddepcontrol"), _always("")),
}
