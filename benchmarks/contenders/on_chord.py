"""Plain Celery: a chord for each turn, with late acknowledgement. The history travels in the messages."""

import secrets

import httpx
import redis.asyncio
import uvloop
from celery import Celery, chord

from benchmarks.contenders.loop import FETCHES, HOST, REDIS_URL, URL, Json, calls_in, exchange, request
from benchmarks.driver import drive
from benchmarks.workload import Workload, result

app = Celery(broker=REDIS_URL, backend=REDIS_URL)
app.conf.update(task_acks_late=True, worker_prefetch_multiplier=64)
http = httpx.Client(timeout=60)


@app.task(name="work")
def work(n: int, seconds: float, size: int) -> str:
    """Never given a slow call: each would need a process of its own."""
    return http.get(f"{HOST}/work/{n}/{size}").raise_for_status().text if FETCHES else result(n, size)


@app.task(name="turn", ignore_result=True)
def turn(results: list[str], messages: list[Json], asked: Json | None, answer_key: str) -> None:
    if asked:
        messages += exchange(asked, results)
    reply = http.post(URL, content=request(messages)).raise_for_status().json()
    if reply["stop_reason"] == "end_turn":
        app.backend.client.lpush(answer_key, reply["content"][0]["text"])
    else:
        chord(work.s(**call["input"]) for call in calls_in(reply))(turn.s(messages, reply, answer_key))


async def main() -> None:
    answers = redis.asyncio.from_url(
        REDIS_URL, max_connections=2000, socket_timeout=None, decode_responses=True
    )

    async def one_run(workload: Workload) -> str:
        turn.delay([], [{"role": "user", "content": workload.prompt}], None, key := secrets.token_hex(8))
        return (await answers.brpop([key]))[1]

    await drive(one_run)


if __name__ == "__main__":
    uvloop.run(main())
