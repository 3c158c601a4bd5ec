"""Temporal: a workflow for a run, an activity for a turn or a call, and no workflow sandbox."""

import asyncio
import os
import secrets
import sys
from datetime import timedelta

import uvloop
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.contenders import loop
from benchmarks.driver import drive
from benchmarks.workload import Workload

QUEUE = "bench"


@activity.defn
async def ask(messages: list) -> dict:
    return await loop.ask(messages)


@activity.defn
async def run_call(arguments: dict) -> str:
    return await loop.work(**arguments)


@workflow.defn
class Conversation:
    @workflow.run
    async def run(self, prompt: str) -> str:
        def execute(function, argument):
            return workflow.execute_activity(function, argument, start_to_close_timeout=timedelta(minutes=5))

        return await loop.converse(
            prompt,
            lambda messages: execute(ask, messages),
            lambda calls: asyncio.gather(*(execute(run_call, call) for call in calls)),
        )


async def main() -> None:
    client = await Client.connect(os.environ["BENCH_TEMPORAL"])

    async def one_run(workload: Workload) -> str:
        id = secrets.token_hex(8)
        return await client.execute_workflow(Conversation.run, workload.prompt, id=id, task_queue=QUEUE)

    if "worker" not in sys.argv:
        await drive(one_run)
    await Worker(
        client,
        task_queue=QUEUE,
        workflows=[Conversation],
        activities=[ask, run_call],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_activities=20_000,
        max_cached_workflows=5000,
    ).run()


uvloop.run(main())
