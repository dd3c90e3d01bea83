"""Random functions of the subset that is translated. `note` logs the order of evaluation."""

import random

NUMBERS = [
    "a",
    "a",
    "b",
    "near",
    "0",
    "1",
    "-2",
    "2.5",
    "None",
    "True",
    "len(s)",
    "note(a)",
    "note()",
]
TEXTS = ["s", "s", "far", "'p'", "''", "str(a)", "note(s)"]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def fill(self, forms, depth):
        """One of `forms`, with a number for each N, a text for each T and any value for each V."""
        makers = {"N": self.number, "T": self.text, "V": self.value}
        parts = self.random.choice(forms).split("$")
        return parts[0] + "".join(makers[part[0]](depth - 1) + part[1:] for part in parts[1:])

    def number(self, depth):
        if depth <= 0 or self.random.random() < 0.2:
            return self.random.choice(NUMBERS)
        forms = [
            "($N + $N)", "($N * $N - $N)", "($N % 2)", "(-$N)", "(+$N)", "(~a ^ a << 1 | a & 6 >> 1)",
            "($N // 2 / 4)", "((-1) ** a)", "(not $V)", "($N and $N)", "($N or $N)",
            "($N and $N or $N)", "(($N or $N) and $N)", "($N if $V else $N)", "($N == $N)",
            "($N < $N)", "($N >= $N)", "($N < $N <= $N)", "($N != $N > $N == $N)", "($V is None)",
            "($V is not None)", "($N in (0, 1))", "($N not in {1, 2, 3})", "($T in $T)",
            "$T.startswith($T)", "note($N, key=$V)", "note($N, $V, x=$V, y=$V)", "[$N, $N][a > 0]",
            "note(*[$N], *s, **{'k': $V}, z=1)", "note(*s)", "len($T)",
        ]  # fmt: skip
        return self.fill(forms, depth)

    def text(self, depth):
        if depth <= 0 or self.random.random() < 0.2:
            return self.random.choice(TEXTS)
        forms = [
            "($T + $T)", "($T or $T)", "($T if $V else $T)", "$T[1:]", "$T[::-1]", "$T[a:a + 2]",
            "$T[:2]", "$T.split('_')[-1]", "$T.upper()", "'{}-{k}'.format($V, k=$V)",
            "('%s/%d' % ($T, a))", "('%s/%r' % ($T, b))", "TABLE.get($N, $T)",
            "{0: $T, 1: $T}.get(a, '')", 'f"p_{a}"', 'f"{s!r:>9}{b}"', 'f"{a:0{near}d}|"',
            'f"p_{0 if a else 1}"', 'f"{note(a) or s!s}{note(b)}"',
        ]  # fmt: skip
        return self.fill(forms, depth)

    def value(self, depth):
        forms = ["$N"] * 6 + ["$T"] * 4 + [
            "($V, $V)", "[$V, $V]", "[1, 2, 3]", "{$T: $V, 'k': $V}", "{**TABLE, 5: $V}", "[*s, $V]",
            "(*s, $V)", "(1, (b'x', ...), 2j)", "len({$N, $N})", "note(TABLE).keys()",
        ]  # fmt: skip
        return self.fill(forms, depth + 1)

    def block(self, depth, indent):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            if depth and self.random.random() < 0.45:
                for word in ["if $V:", *self.random.choice([[], ["else:"], ["elif $V:", "else:"]])]:
                    lines += [indent + self.fill([word], 3), *self.block(depth - 1, indent + " ")]
            else:
                forms = [
                    "a = $N", "s = $T", "b = $V", "note($V)", "$N", "return $V", "return $V", "a += 1",
                    "s += $T", "a, b = $N, $N", "a, b = b, a", "a = b = $N", "_, s = ($T + '_z').split('_', 1)",
                    "raise ValueError($T)", "assert $V, $T", "return", "pass",
                ]  # fmt: skip
                lines.append(indent + self.fill(forms, 3))
        return lines

    def function(self):
        """The source of a function inside another, which gives it free variables."""
        if self.random.random() < 0.5:
            return f"def outer(near, far):\n return lambda a, b, s, **more: {self.value(3)}"
        return "\n".join(["def outer(near, far):", " def f(a, b, s, *more):", *self.block(2, "  ")])
