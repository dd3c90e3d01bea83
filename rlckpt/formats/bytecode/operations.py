"""Each Python's instructions, restated in one small set of operations with resolved operands."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from rlckpt.formats.bytecode.code import Code, Instruction, Python, UntranslatableError

# In the order of BINARY_OP's argument, under the names that the opcodes had before Python 3.11.
_BINARY = {
    "ADD": ast.Add, "AND": ast.BitAnd, "FLOOR_DIVIDE": ast.FloorDiv, "LSHIFT": ast.LShift,
    "MATRIX_MULTIPLY": ast.MatMult, "MULTIPLY": ast.Mult, "MODULO": ast.Mod, "OR": ast.BitOr,
    "POWER": ast.Pow, "RSHIFT": ast.RShift, "SUBTRACT": ast.Sub, "TRUE_DIVIDE": ast.Div,
    "XOR": ast.BitXor,
}  # fmt: skip
_UNARY = {"NOT": ast.Not, "NEGATIVE": ast.USub, "POSITIVE": ast.UAdd, "INVERT": ast.Invert}
_COMPARE = (
    ast.Lt, ast.LtE, ast.Eq, ast.NotEq, ast.Gt, ast.GtE, ast.In, ast.NotIn, ast.Is, ast.IsNot,
)  # fmt: skip
_DISPLAYS = {"TUPLE": ast.Tuple, "LIST": ast.List, "SET": ast.Set}
_CONVERSIONS = (-1, ord("s"), ord("r"), ord("a"))
_NO_EFFECT = {
    "NOP", "RESUME", "PRECALL", "PUSH_NULL", "COPY_FREE_VARS", "MAKE_CELL", "TO_BOOL", "NOT_TAKEN",
    "SETUP_LOOP", "POP_BLOCK", "END_FOR", "POP_ITER", "GEN_START", "RETURN_GENERATOR",
}  # fmt: skip
_HANDLER = re.compile("PUSH_EXC_INFO|SETUP_(EXCEPT|FINALLY|WITH)")
_REFUSED = {
    "BUILD_CLASS|SUPER": "a class, or a call of super",
    "COPY|ROT_": "a kind of assignment that is not translated",
    "DELETE_": "a del of a global or nonlocal name",
    "RAISE_": "a bare raise",
    "BREAK_LOOP": "a break, as Python 3.7 compiles it",
    "MATCH_": "a match statement with more than constants",
}


class Operation(NamedTuple):
    """`target` is the offset that a jump or branch goes to."""

    name: str
    operand: Any = None
    target: int | None = None


def operations(code: Code, python: Python) -> Iterator[tuple[int, Operation]]:
    """Each operation with the offset of the instruction that it comes from."""
    instructions = code.instructions(python)
    if not instructions:
        raise UntranslatableError("its bytecode is malformed")
    if any(_HANDLER.fullmatch(each.name) for each in instructions):
        raise UntranslatableError("it has a try or with statement")
    loops = {each.offset for each in instructions if each.name == "FOR_ITER"}
    for offset, _, _, target in instructions:
        if target is not None and target <= offset and target not in loops:
            raise UntranslatableError("it has a while loop")
    before = instructions[-1]
    for instruction, after in zip(instructions, instructions[1:] + instructions[:1], strict=True):
        if paired := _paired(instruction, after):
            restated = [Operation(paired)]
        elif _paired(before, instruction):
            restated = []
        else:
            restated = _restate(instruction, before, code, python)
        for operation in restated or [Operation("nothing")]:
            yield instruction.offset, operation
        if instruction.name != "PRECALL":
            before = instruction


def declarations(code: Code, python: Python) -> list[ast.stmt]:
    """The `global` and `nonlocal` statements that its assignments imply."""
    declared: dict[str, type[ast.Global | ast.Nonlocal]] = {}
    for _, name, arg, _ in code.instructions(python):
        if name == "STORE_GLOBAL":
            declared[code.names[arg]] = ast.Global
        elif name == "STORE_DEREF" and (cell := _cells(code, python)[arg]) not in code.cellvars:
            declared[cell] = ast.Nonlocal
    return [kind([name]) for name, kind in declared.items()]


def _paired(first: Instruction, second: Instruction) -> str | None:
    """The one operation that these two instructions make, if they do."""
    match first.name, second.name, first.arg, second.arg:
        case ("DUP_TOP", "ROT_THREE", _, _) | ("SWAP", "COPY", 2, 2):
            return "link"
        case "COPY", "COPY", 2, 2:
            return "duplicate_two"
    return None


def _cells(code: Code, python: Python) -> tuple[str, ...]:
    """The variables, as instructions on cells number them."""
    own = code.cellvars if python < (3, 11) else dict.fromkeys(code.varnames + code.cellvars)
    return (*own, *code.freevars)


def _restate(this: Instruction, before: Instruction, code: Code, python: Python) -> list[Operation]:
    name, arg = this.name, this.arg
    # A loop's iterator is never put on the stack, and a comprehension is called as it is given one.
    if (
        name in _NO_EFFECT
        or (before.name, name) == ("END_FOR", "POP_TOP")
        or (before.name == "GET_ITER" and name in ("CALL", "CALL_FUNCTION"))
    ):
        return []
    if name.startswith(("JUMP", "POP_JUMP")):
        return _jump(this)
    if name == "FOR_ITER":
        return [Operation("loop", this.offset, this.target)]
    for restate in (_access, _compute, _build, _nest):
        if found := restate(name, arg, code, python):
            return found
    match name:
        case "RETURN_VALUE":
            return [Operation("return")]
        case "RETURN_CONST":
            return [Operation("constant", code.consts[arg]), Operation("return")]
        case "RAISE_VARARGS" if arg in (1, 2):
            return [Operation("throw", arg)]
        case "POP_TOP":
            return [Operation("discard")]
        case "DUP_TOP" | "COPY" if name == "DUP_TOP" or arg == 1:
            return [Operation("duplicate")]
        case "DUP_TOP_TWO":
            return [Operation("duplicate_two")]
        case "ROT_TWO" | "SWAP":
            return [Operation("swap", arg if name == "SWAP" else 2)]
        case "ROT_THREE":
            return [Operation("swap", 3), Operation("swap", 2)]
        case "KW_NAMES":
            return [Operation("constant", code.consts[arg])]
        case "CALL" | "CALL_FUNCTION" | "CALL_METHOD" if before.name != "KW_NAMES":
            return [Operation("call", arg)]
        case "CALL" | "CALL_KW" | "CALL_FUNCTION_KW":
            return [Operation("call_with_keywords", arg)]
        case "CALL_FUNCTION_EX":
            keywords = before.name != "PUSH_NULL" if python >= (3, 14) else arg & 1
            return [Operation("call_unpacked", bool(keywords))]
    what = next((what for names, what in _REFUSED.items() if re.search(names, name)), None)
    # Only if it is reached: the clean-up after a comprehension never is.
    return [Operation("refuse", f"it has {what or f'the instruction {name}'}")]


def _jump(this: Instruction) -> list[Operation]:
    name, target = this.name, this.target
    if "_IF_" not in name:
        return [Operation("nothing", None, target)]
    if name.endswith("_NONE"):
        jumps_if = not name.endswith("_NOT_NONE")
        test = [Operation("constant", None), Operation("compare", ast.Is)]
        return [*test, Operation("branch", jumps_if, target)]
    if "TRUE" not in name and "FALSE" not in name:
        raise KeyError(name)
    branch = Operation("branch", "TRUE" in name, target)
    if name.endswith("_OR_POP"):
        return [Operation("duplicate"), branch, Operation("discard")]
    return [branch]


def _access(name: str, arg: int, code: Code, python: Python) -> list[Operation]:
    """Constants, variables and attributes."""
    name = re.sub("_BORROW|_CHECK", "", name)
    cells = _cells(code, python)
    fast = code.varnames if python < (3, 11) else cells
    if pair := re.fullmatch("(LOAD|STORE)_FAST_(LOAD|STORE)_FAST", name):
        first, second = fast[arg >> 4], fast[arg & 15]
        return [Operation(pair[1].lower(), first), Operation(pair[2].lower(), second)]
    match name:
        case "LOAD_CONST":
            return [Operation("constant", code.consts[arg])]
        case "LOAD_SMALL_INT":
            return [Operation("constant", arg)]
        case "LOAD_FAST" | "STORE_FAST":
            return [Operation(name[:-5].lower(), fast[arg])]
        case "LOAD_DEREF" | "LOAD_CLOSURE":
            return [Operation("load", cells[arg])]
        case "STORE_DEREF":
            return [Operation("store", cells[arg])]
        case "STORE_GLOBAL":
            return [Operation("store", code.names[arg])]
        case "DELETE_FAST":
            return [Operation("load", fast[arg]), Operation("delete")]
        case "DELETE_DEREF" if cells[arg] in code.cellvars:
            return [Operation("load", cells[arg]), Operation("delete")]
        case "LOAD_FAST_AND_CLEAR":
            return [Operation("save")]
        case "STORE_ATTR":
            return [Operation("attribute", code.names[arg]), Operation("store_in")]
        case "DELETE_ATTR":
            return [Operation("attribute", code.names[arg]), Operation("delete")]
        case "STORE_SUBSCR":
            return [Operation("subscript"), Operation("store_in")]
        case "DELETE_SUBSCR":
            return [Operation("subscript"), Operation("delete")]
        case "STORE_SLICE":
            return [Operation("slice", 2), Operation("subscript"), Operation("store_in")]
        case "IMPORT_NAME" | "IMPORT_FROM":
            return [Operation(name.lower(), code.names[arg])]
        case "LOAD_GLOBAL":
            return [Operation("load_global", code.names[arg >> (python >= (3, 11))])]
        case "LOAD_ASSERTION_ERROR" | "LOAD_COMMON_CONSTANT" if "ERROR" in name or arg == 0:
            return [Operation("assertion_error")]
        case "LOAD_ATTR":
            return [Operation("attribute", code.names[arg >> (python >= (3, 12))])]
        case "LOAD_METHOD":
            return [Operation("attribute", code.names[arg])]
        case "UNPACK_SEQUENCE":
            return [Operation("unpack", (arg, None))]
        case "UNPACK_EX":
            after, before = divmod(arg, 256)
            return [Operation("unpack", (before + 1 + after, before))]
    return []


def _compute(name: str, arg: int, code: Code, python: Python) -> list[Operation]:
    """Operators and formatting."""
    family, _, member = name.partition("_")
    if name == "BINARY_OP":
        family = "BINARY" if arg < 13 or arg == 26 else "INPLACE"
        member = "SUBSCR" if arg == 26 else list(_BINARY)[arg % 13]
    match family, member:
        case "BINARY", "SUBSCR":
            return [Operation("subscript")]
        case "BINARY", "SLICE":
            return [Operation("slice", 2), Operation("subscript")]
        case "BINARY" | "INPLACE", _:
            return [Operation(family.lower(), _BINARY[member])]
        case "UNARY", _:
            return [Operation("unary", _UNARY[member])]
        case "CALL", "INTRINSIC_1" if arg == 5:
            return [Operation("unary", ast.UAdd)]
        case "COMPARE", "OP":
            shift = 5 if python >= (3, 13) else 4 if python == (3, 12) else 0
            return [Operation("compare", _COMPARE[arg >> shift])]
        case "CONTAINS" | "IS", "OP":
            return [Operation("compare", _COMPARE[(8 if family == "IS" else 6) + arg])]
        case "FORMAT", "VALUE":
            return [Operation("format", (_CONVERSIONS[arg & 3], bool(arg & 4)))]
        case "FORMAT", "SIMPLE" | "WITH_SPEC":
            return [Operation("format", (-1, member == "WITH_SPEC"))]
        case "CONVERT", "VALUE":
            return [Operation("convert", _CONVERSIONS[arg])]
    return []


def _nest(name: str, arg: int, code: Code, python: Python) -> list[Operation]:
    """Inner functions and comprehensions."""
    match name:
        case "GET_ITER":
            return [Operation("iterate")]
        case "LIST_APPEND" | "SET_ADD" | "YIELD_VALUE":
            return [Operation("emit", 1)]
        case "MAP_ADD":
            return [*[Operation("key_first")] * (python < (3, 8)), Operation("emit", 2)]
        case "MAKE_FUNCTION":
            given = [flag for flag in (8, 4, 2, 1) if arg & flag and python < (3, 13)]
            attributes = [Operation("equip", flag) for flag in given]
            return [Operation("function", python < (3, 11)), *attributes]
        case "SET_FUNCTION_ATTRIBUTE":
            return [Operation("equip", arg)]
    return []


def _build(name: str, arg: int, code: Code, python: Python) -> list[Operation]:
    """Literals. A display with `*` or `**` is built in one step up to Python 3.8, then in many."""
    match name.removesuffix("_WITH_CALL").split("_"):
        case ["BUILD", kind] if kind in _DISPLAYS:
            return [Operation("display", (_DISPLAYS[kind], arg))]
        case ["BUILD", kind, "UNPACK"] if kind in _DISPLAYS:
            return [Operation("concatenate", (_DISPLAYS[kind], arg))]
        case ["BUILD", "MAP"]:
            return [Operation("dictionary", arg)]
        case ["BUILD", "CONST", "KEY", "MAP"]:
            return [Operation("dictionary_with_keys", arg)]
        case ["BUILD", "MAP", "UNPACK"]:
            return [Operation("merge", arg)]
        case ["BUILD", "STRING" | "SLICE" as kind]:
            return [Operation(kind.lower(), arg)]
        case ["LIST", "EXTEND"] | ["SET", "UPDATE"] if arg == 1:
            return [Operation("concatenate", (_DISPLAYS[name.partition("_")[0]], 2))]
        case ["LIST", "APPEND"] | ["SET", "ADD"] if arg == 1:
            kind_ = _DISPLAYS[name.partition("_")[0]]
            return [Operation("display", (kind_, 1)), Operation("concatenate", (kind_, 2))]
        case ["DICT", "UPDATE" | "MERGE"] if arg == 1:
            return [Operation("merge", 2)]
        case ["MAP", "ADD"] if arg == 1:
            return [Operation("dictionary", 1), Operation("merge", 2)]
        case ["LIST", "TO", "TUPLE"] | ["CALL", "INTRINSIC", "1"] if "LIST" in name or arg == 6:
            return [Operation("concatenate", (ast.Tuple, 1))]
    return []
