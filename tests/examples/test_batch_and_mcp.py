import subprocess
import sys

from tests.support.commands import plain_environ


def output_of(module, directory):
    ended = subprocess.run(
        [sys.executable, "-m", module], cwd=directory, env=plain_environ(), capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr
    return ended.stdout.splitlines()


def test_the_batch_example_holds_one_invoice_once(tmp_path):
    results = [
        "00123 ok It matches its order.",
        "00124 ok Invoice 00124 is on hold: 980,00 was ordered.",
        "00125 ok It matches its order.",
    ]
    assert output_of("examples.batch.main", tmp_path) == [*results, *results, "Holds placed: 1"]


def test_the_mcp_example_reads_then_writes(tmp_path):
    assert output_of("examples.mcp_tools.main", tmp_path) == [
        "crm_find_customer (read): {'name': 'Ada', 'plan': 'basic'}",
        "crm_change_plan (write): Ada is now on the pro plan.",
        "Ada is on the pro plan now.",
    ]
