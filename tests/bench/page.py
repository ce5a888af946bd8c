"""Writes the tables of docs/benchmarks.md anew.

    python tests/bench/page.py FOLDER [SCRIPT...]

A table stands between `<!-- SCRIPT ARGUMENTS -->` and `<!-- end -->`, and is replaced by the next
one that this script of `tests/bench/` prints. FOLDER keeps the training runs, which take hours and
resume. The text around the tables is not changed, so read it afterwards.
"""

import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/benchmarks.md"
BLOCK = re.compile(r"<!-- (?P<call>\w+\.py[^>]*?) -->\n.*?<!-- end -->", re.DOTALL)


def tables_in(output):
    return re.findall(r"^(?:\|.*\n)+", output, re.MULTILINE)


def with_tables(page, call, tables):
    blocks = [x for x in BLOCK.finditer(page) if x["call"] == call]
    for block, table in reversed(list(zip(blocks, tables, strict=True))):
        page = f"{page[: block.start()]}<!-- {call} -->\n{table}<!-- end -->{page[block.end() :]}"
    return page


def main(folder, wanted):
    for call in dict.fromkeys(x["call"] for x in BLOCK.finditer(PAGE.read_text())):
        script, *words = (folder if x == "FOLDER" else x for x in call.split())
        if not wanted or Path(script).stem in wanted:
            command = [sys.executable, Path(__file__).with_name(script), *words]
            print(output := subprocess.check_output(command, text=True))
            PAGE.write_text(with_tables(PAGE.read_text(), call, tables_in(output)))


if __name__ == "__main__":
    main(sys.argv[1], [Path(x).stem for x in sys.argv[2:]])
