"""Runs under any Python from 3.7: compiles sources, or calls code objects, for test_bytecode.py."""

import pickle
import sys
import types
import warnings

warnings.simplefilter("ignore")
sys.path.append(sys.argv[1])
import compile_child  # noqa: E402

CALLS = [(0, 1, "ab_1"), (1, 0, ""), (2, 2, "agent_7"), (-3, None, "x"), (True, 5, "a_b")]


def code_of(source):
    try:
        module = compile(source, "generated.py", "exec")
    except SyntaxError:
        return None
    return compile_child.describe(compile_child.only_code_in(compile_child.only_code_in(module)))


def build(value):
    if not isinstance(value, list):
        return value
    place = 6 if len(value) == 15 else 7
    value[place] = tuple(map(build, value[place]))
    return types.CodeType(*value)


def behaviour(arguments):
    """What the function returns or raises for each call, and the order in which it logs."""
    log = []

    def note(*args, **kwargs):
        log.append(([each for each in args if each is not note], kwargs))
        return args[0] if args else len(log)

    def cell(value):
        return (lambda: value).__closure__[0]

    code = build(arguments)
    cells = tuple(cell({"near": 3, "far": "f"}[name]) for name in code.co_freevars)
    note.seen, table = 0, {0: "zero", 1: "one"}
    namespace = {"note": note, "TABLE": table, "calls": 0, "__builtins__": __builtins__}
    function = types.FunctionType(code, namespace, None, None, cells)
    for call in CALLS:
        try:
            log.append(function(*call))
        except Exception as error:
            log.append(type(error).__name__)
    return repr((log, vars(note), table, namespace["calls"]))


def translated(request):
    tree, filename, line = pickle.loads(request)
    module = compile(compile_child.build(tree, line), filename, "exec")
    return compile_child.describe(compile_child.only_code_in(compile_child.only_code_in(module)))


job, items = pickle.load(sys.stdin.buffer)
pickle.dump([globals()[job](item) for item in items], sys.stdout.buffer, 4)
