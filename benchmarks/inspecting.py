"""The time and memory of `inspect`, on a data set and on ten copies of it: python benchmarks/inspecting.py DATA"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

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
            began = time.monotonic()
            command = [sys.executable, "-m", "taxoseg", "inspect", root]
            child = subprocess.Popen(command, stdout=subprocess.DEVNULL, env={**os.environ, "TAXOSEG_CACHE": name})
            _, status, usage = os.wait4(child.pid, 0)
            assert status == 0
            print(f"{copies:2}x, {look} time: {time.monotonic() - began:.2f} s, {usage.ru_maxrss / 1024:.0f} MB")
