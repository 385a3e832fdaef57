"""Which child processes end with an interpreter that is replaced."""

import subprocess
import sys

import pytest

# Each `cat` runs until its standard input closes.
FUNCTION_SOURCE = """
import subprocess
import time

earlier_child = subprocess.Popen("cat", stdin=subprocess.PIPE)
time.sleep(0.05)
from app.runtime.aws.child_processes import kill_child_processes

later_child = subprocess.Popen("cat", stdin=subprocess.PIPE, start_new_session=True)
kill_child_processes()
for child in (earlier_child, later_child):
    child.communicate()
    print(child.returncode)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc, as on Lambda")
def test_only_children_started_after_the_import_are_killed():
    output = subprocess.check_output([sys.executable, "-c", FUNCTION_SOURCE], text=True)
    assert output.split() == ["0", "-9"]
