import contextlib
import subprocess

from processes import BUILD


def test_the_example_trains_on_four_workers(start_worker):
    with contextlib.ExitStack() as stack:
        addresses = [stack.enter_context(start_worker()).address for _ in range(4)]
        command = [BUILD / "examples" / "example_cluster_training", *addresses]
        assert subprocess.check_output(command, text=True, timeout=300) == "y = 3.000x -1.000\n"
