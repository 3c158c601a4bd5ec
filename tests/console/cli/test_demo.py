import os
import re
import shutil
import signal

import psutil
import pytest

from tests.support.commands import Command
from tests.support.redis_server import free_port
from tests.support.waiting import until


def survivors(processes):
    def lives(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(lives, processes))


async def test_the_demo_plays_on_two_workers_and_leaves_nothing(tmp_path):
    nowhere = f"127.0.0.1:{free_port()}"
    real = {"TOOLQ_REDIS_URL": f"redis://{nowhere}", "HTTP_PROXY": f"http://{nowhere}", "SHOP_MODEL": "wrong"}
    with Command("demo", cwd=tmp_path, TMPDIR=str(tmp_path), PATH=os.defpath, **real) as demo:
        await demo.says("worker 2")
        family = psutil.Process(demo.process.pid).children(recursive=True)
        assert (await demo.exit_code(), demo.err) == (0, "")
        assert "(scripted) Order ORD-1042 is out for delivery: Pad Thai and Thai Iced Tea, 18.50" in demo.out
        assert "refunded 4.50 of order ORD-1042" in demo.out
        assert shutil.which(re.findall(r"  (.+) run \S+:app", demo.out)[-1], path=os.defpath)
        bars = re.findall(r"get_weather\S+ +([·░█]+) .* (worker \d)", demo.out)
    assert (len(bars), {worker for _, worker in bars}) == (3, {"worker 1", "worker 2"})
    assert ("█",) * 3 in zip(*(bar for bar, _ in bars), strict=True)
    assert (survivors(family), list(tmp_path.iterdir())) == ([], [])


@pytest.mark.parametrize("ending", ["Ctrl-C", "killed"])
async def test_nothing_outlives_an_interrupted_demo(tmp_path, ending):
    with Command("demo", cwd=tmp_path, TMPDIR=str(tmp_path)) as demo:
        await demo.says("scripted, at" if ending == "killed" else "> Where is")
        parent = psutil.Process(demo.process.pid)
        family = await until(lambda: len(found := parent.children(recursive=True)) >= 5 and found)
        if ending == "killed":
            demo.process.send_signal(signal.SIGKILL)
            await until(lambda: not survivors(family))
        else:
            demo.press_ctrl_c()
            assert (await demo.exit_code(), demo.err) == (130, "")
            assert (survivors(family), list(tmp_path.iterdir())) == ([], [])
