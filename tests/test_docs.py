import re
from pathlib import Path

from helpers import write_file

import shiftbench

DOCS = Path(__file__).parents[1] / "docs"


def test_the_guides_plugin_runs_as_written(monkeypatch):
    guide = (DOCS / "plugins.md").read_text()
    for name, source in re.findall(r"```python\n# (\S+)\n(.*?)```", guide, re.DOTALL):
        write_file(Path("site", name), source)
    write_file("site/smooth-1.dist-info/METADATA", "Name: smooth\nVersion: 1\n")
    entry = "[shiftbench.plugins]\nsmooth = shiftbench_smooth:plugin\n"
    write_file("site/smooth-1.dist-info/entry_points.txt", entry)
    monkeypatch.syspath_prepend(Path("site").absolute())
    assert shiftbench.fit("smooth").metrics["source_val_accuracy"] > 0.5  # Chance is 0.1.
