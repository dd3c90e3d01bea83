"""Write the reference pages."""

from __future__ import annotations

import sys

from tools.reference.findings import findings_page
from tools.reference.releases import releases_page
from tools.reference.yielded import ROOT

PAGES = {"docs/findings.md": findings_page, "docs/releases.md": releases_page}

if __name__ == "__main__":
    try:
        for name, make in PAGES.items():
            (ROOT / name).write_text(make(), encoding="utf-8", newline="\n")
    except LookupError as error:
        sys.exit(f"error: {error}")
