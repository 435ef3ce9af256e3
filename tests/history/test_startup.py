import subprocess
import sys


def test_coordinatorctl_starts_without_the_libraries_that_take_a_second_to_load():
    code = "import sys, hashfleet.ctl.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"sqlalchemy", "pydantic", "textual", "plotext"} & set(loaded.split())
