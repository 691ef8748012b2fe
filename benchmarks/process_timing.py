"""Wall-clock time and peak memory of a dmpcs process (Linux only)."""

import subprocess
import sys
import time

# A small intermediate process, because a child inherits its parent's peak memory.
_LAUNCHER_SCRIPT = """
import resource, subprocess, sys
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(code)
"""


def run_dmpcs(*arguments: str, expect_error: bool = False) -> tuple[float, float, str]:
    """Return (seconds, peak memory in GB, stderr). Exit if the outcome is not the expected one."""
    command = [sys.executable, "-c", _LAUNCHER_SCRIPT, sys.executable, "-m", "dmpcs", *arguments]
    start_time = time.perf_counter()
    process = subprocess.run(command, capture_output=True, text=True)
    seconds = time.perf_counter() - start_time
    if bool(process.returncode) != expect_error:
        sys.exit(f"dmpcs {' '.join(arguments)} exited with {process.returncode}: {process.stderr}")
    return seconds, int(process.stdout) * 1024 / 1e9, process.stderr.strip()
