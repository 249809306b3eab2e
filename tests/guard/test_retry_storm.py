import subprocess
import sys
from pathlib import Path


def test_a_small_storm_shows_what_the_full_one_does():
    source = """if True:
        from benchmarks import retry_storm
        retry_storm.CLIENTS, retry_storm.SERVED_A_SLOT = 20, 4
        retry_storm.main()
    """
    command, root = [sys.executable, "-c", source], Path(__file__).parents[2]
    table = subprocess.check_output(command, cwd=root, text=True).splitlines()
    none, _, full, breaker = ([int(cell) for cell in row.split("|")[3:6]] for row in table[2:])
    assert none[2] == 20 and full[2] < 10 and breaker[0] < full[0]
