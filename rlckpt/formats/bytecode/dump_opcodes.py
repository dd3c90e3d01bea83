"""Prints the running Python's entry of opcodes.json: each opcode's name and inline caches."""

import json
import opcode

caches = getattr(opcode, "_inline_cache_entries", {})
if isinstance(caches, list):
    caches = dict(zip(opcode.opname, caches))
table = {
    number: [name, caches.get(name, 0)]
    for name, number in opcode.opmap.items()
    if number < 256 and not name.startswith(("INSTRUMENTED", "CACHE", "RESERVED"))
}
print(json.dumps(table, sort_keys=True, separators=(",", ":")))
