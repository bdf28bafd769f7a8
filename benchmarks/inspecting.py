"""The time and memory of `inspect`, on a data set and on ten copies of it: python benchmarks/inspecting.py DATA"""

import shutil
import sys
import tempfile
from pathlib import Path

from measure import verb

data = Path(sys.argv[1])
for copies in (1, 10):
    with tempfile.TemporaryDirectory() as name:
        root = Path(name, "data")
        for path in data.glob("*/*/*"):
            (root / path.parent.relative_to(data)).mkdir(parents=True, exist_ok=True)
            for copy in range(copies):
                shutil.copyfile(path, root / path.parent.relative_to(data) / f"{copy}-{path.name}")
        shutil.copyfile(data / "taxonomy.yaml", root / "taxonomy.yaml")
        for look in ("first", "second"):
            seconds, megabytes = verb("inspect", root, TAXOSEG_CACHE=name)
            print(f"{copies:2}x, {look} time: {seconds:.2f} s, {megabytes:.0f} MB")
