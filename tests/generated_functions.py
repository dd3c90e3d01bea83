"""Random functions of the subset that is translated. `note` logs the order of evaluation."""

import random

# In a form, $N stands for a number, $T for a text and $V for any value.
NUMBERS = ["a", "a", "b", "near", "0", "1", "-2", "2.5", "None", "True", "note(a)", "note()"]
TEXTS = ["s", "s", "far", "'p'", "''", "str(a)", "note(s)"]
NUMBER_FORMS = [
    "($N + $N)", "($N * $N - $N)", "($N % 2)", "(-$N)", "(+$N)", "(~a ^ a << 1 | a & 6 >> 1)",
    "($N // 2 / 4)", "((-1) ** a)", "(not $V)", "($N and $N)", "($N or $N)", "($N and $N or $N)",
    "(($N or $N) and $N)", "($N if $V else $N)", "($N == $N)", "($N < $N)", "($N >= $N)",
    "($N < $N <= $N)", "($N != $N > $N == $N)", "($V is None)", "($V is not None)",
    "($N in (0, 1))", "($N not in {1, 2, 3})", "($T in $T)", "$T.startswith($T)", "len($T)",
    "note($N, key=$V)", "note($N, $V, x=$V, y=$V)", "[$N, $N][a > 0]", "note(*s)",
    "note(*[$N], *s, **{'k': $V}, z=1)", "sum(c == $T for c in $T if note($V) or c > 'a')",
    "(lambda x, y=$N: x + y + $N)($N)", "len({c for c in $T})",
]  # fmt: skip
TEXT_FORMS = [
    "($T + $T)", "($T or $T)", "($T if $V else $T)", "$T[1:]", "$T[::-1]", "$T[a:a + 2]", "$T[:2]",
    "$T.split('_')[-1]", "$T.upper()", "'{}-{k}'.format($V, k=$V)", "('%s/%d' % ($T, a))",
    "('%s/%r' % ($T, b))", "TABLE.get($N, $T)", "{0: $T, 1: $T}.get(a, '')", 'f"p_{a}"',
    'f"{s!r:>9}{b}"', 'f"{a:0{near}d}|"', 'f"p_{0 if a else 1}"', 'f"{note(a) or s!s}{note(b)}"',
    "''.join([c + $T for c in $T if c != '_' if not note($V)])",
]  # fmt: skip
VALUE_FORMS = [
    *["$N"] * 9, *["$T"] * 6, "($V, $V)", "[$V, $V]", "[1, 2, 3]", "{$T: $V, 'k': $V}",
    "{**TABLE, 5: $V}", "[*s, $V]", "(*s, $V)", "(1, (b'x', ...), 2j)", "len({$N, $N})",
    "{k: $V for k, v in TABLE.items()}", "[$V for c in s[:2] for d in $T[:2] if c != d]",
]  # fmt: skip
STATEMENTS = [
    "a = $N", "s = $T", "b = $V", "note($V)", "$N", "return $V", "return $V", "return", "a += 1",
    "s += $T", "a, b = $N, $N", "a, b = b, a", "a = b = $N",
    "note((b := $N), b)", "_, s = ($T + '_z').split('_', 1)",
    "raise ValueError($T)", "assert $V, $T", "pass", "TABLE[$N] = $T", "note.seen = $V",
    "import math; a = math.floor($N)", "from os.path import join as j, sep; s = j($T, sep)",
    "b, *s = $T + 'z'; s = ''.join(s)", "*_, s, b = $T + 'yz'", "TABLE[note(0)] += $T[:2]",
    "note(note).seen += $N", "del TABLE[$N]", "del note.seen", "b = $V; del b; b = a", "del more",
    "b = [1, 2, 3]; b[1:a] = s", "raise KeyError($T) from None", "calls += $N; note(calls)",
    "far += $T[:2]", "import xml.sax.saxutils as x; s = x.escape($T)",
    "def g(x: int, y=$N) -> int: x += note($N); return x, y, $V\nb = g($N)",
]  # fmt: skip
HEADS = [
    ["if $V:"], ["if $V:"], ["if $V:", "else:"], ["if $V:", "elif $V:", "else:"],
    ["for b in $T[:3]:"], ["for a, s in enumerate($T[:2]):", "else:"],
]  # fmt: skip


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def function(self):
        """The source of a function inside another, which gives it free variables."""
        if self.random.random() < 0.5:
            lines = [self.fill([" return lambda a, b, s, **more: $V"], 4)]
        else:
            lines = [
                " def f(a, b, s, *more):",
                "  global calls; nonlocal far",
                *self.block(2, "  ", STATEMENTS),
            ]
        return "\n".join(["def outer(near, far):", *lines])

    def block(self, depth, indent, statements):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            if not depth or self.random.random() < 0.6:
                lines.append(indent + self.fill(statements, 3).replace("\n", "\n" + indent))
                continue
            for head in self.random.choice(HEADS):
                inside = [*statements, "continue", "break"] if head[0] == "f" else statements
                lines += [
                    indent + self.fill([head], 3),
                    *self.block(depth - 1, indent + " ", inside),
                ]
        return lines

    def fill(self, forms, depth):
        first, *holes = self.random.choice(forms).split("$")
        return first + "".join(self.part(hole[0], depth - 1) + hole[1:] for hole in holes)

    def part(self, kind, depth):
        if kind == "V" and depth > 0:
            return self.fill(VALUE_FORMS, depth + (self.random.random() < 0.7))
        atoms, forms = (TEXTS, TEXT_FORMS) if kind == "T" else (NUMBERS, NUMBER_FORMS)
        return self.fill(atoms if depth <= 0 or self.random.random() < 0.2 else forms, depth)
