"""Runs every benchmark, or those named, each in a process of its own: `python -m tests.benchmarks [name ...]`."""

import subprocess
import sys
from pathlib import Path

runnable = [path.stem for path in sorted(Path(__file__).parent.glob("[a-z]*.py")) if "__main__" in path.read_text()]
failed = []
for name in sys.argv[1:] or runnable:
    print(f"\n## {name}", flush=True)
    if subprocess.run([sys.executable, "-W", "ignore", "-m", f"{__package__}.{name}"]).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
