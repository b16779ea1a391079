import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
FILES = ["training/test_devices.py", "platform/models/test_on_a_gpu.py"]


@pytest.mark.slow
def test_the_tests_of_a_gpu_pass_on_an_emulated_one():
    """pytest fails too if it finds no test to run."""
    options = ["-p", "emulated_device", "-p", "no:cacheprovider", "-m", "gpu"]
    command = [sys.executable, "-m", "pytest", *options, *FILES]
    result = subprocess.run(command, cwd=TESTS, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
