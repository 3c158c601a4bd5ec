"""One attempt at a call: the user's code for its step, from arguments to outcome."""

import contextlib
import functools
import inspect
import json
import math
from collections.abc import Awaitable, Callable
from typing import Any

import httpx
from pydantic_core import to_json

from toolq import Ask, Call, ConfigurationError, Pending, ToolError
from toolq.core import sizes, told, tracing, values
from toolq.core.call import current_call, current_clients
from toolq.core.claims import CallClaim, Outcome, Verdict
from toolq.core.keys import fill_key
from toolq.core.payloads import Digest
from toolq.core.redaction import hide
from toolq.declare.tools.parameters import InvalidArguments
from toolq.declare.tools.tool import AnyTool
from toolq.runtime.job import Job
from toolq.runtime.permits import Permit
from toolq.runtime.threads import wait_on
from toolq_worker import details, fingerprints, lazy, orm, outcomes
from toolq_worker.checks import Denied, Invoke, needs_approval, pass_guard
from toolq_worker.effects import (
    DirectCall,
    Effects,
    current_effects,
    had_no_effect,
    is_declaration,
)
from toolq_worker.errors import Postponed, ReportedFailure
from toolq_worker.http import responses
from toolq_worker.invoking import awaited, run_to_end
from toolq_worker.lending import CallRuntime, Clients, Workshop
from toolq_worker.steps import Stepper
from toolq_worker.tasks import functions_of

_QUESTION_SECONDS = 3 * 86_400  # unless the tool has a pending_timeout


class Attempt:
    __slots__ = (
        "_call",
        "_claim",
        "_clients",
        "_effects",
        "_functions",
        "_has_returned",
        "_job",
        "_runtime",
        "_shop",
        "_tool",
    )

    def __init__(self, shop: Workshop, tool: AnyTool, job: Job, claim: CallClaim) -> None:
        self._shop, self._tool, self._job, self._claim = shop, tool, job, claim
        self._effects = Effects(tool)  # of the step's own function alone
        self._runtime = CallRuntime(shop, job, claim, self._effects)
        self._call = Call(job.id, tool.name, claim, self._runtime)
        self._clients = Clients(tool, self._call, self._runtime)
        self._functions = functions_of(tool, self._call)
        self._has_returned = False

    async def run(self) -> Outcome:
        """Never raises. Cancelling it stops an `async def` tool; a `def` tool runs on, to a late outcome."""
        current_call.set(self._call)
        current_clients.set(self._clients.client)
        current_effects.set(Effects(self._tool))  # hooks and checks run many times, so theirs do not count
        if self._claim.rated:
            self._take_permits()
        shop, runtime = self._shop, self._runtime
        may_write = self._claim.effect in ("idempotent", "write")
        try:
            if self._tool.effect == "steps" and self._claim.step == "run":
                runtime.stepper = Stepper(
                    shop.app, shop.store, shop.loop, self._job, self._claim, shop.linger
                )
                await runtime.stepper.load()
            outcome = await (self._run_in_span() if tracing.enabled() else self._run_wrapped())
        except Postponed:
            outcome = Outcome(Verdict.INTERRUPTED, why="a request of it was put off")
        except BaseException as error:  # a tool's sys.exit() must not end the worker
            if may_write and had_no_effect(error) and not is_declaration(error):
                await self._effects.wind_down()
            if may_write:
                await self._effects.outlast()
            outcome = self._outcome_of(error)
            outcome.may_have_acted = isinstance(error, ReportedFailure) and may_write
        exchanges = self._clients.exchanges
        if exchanges and (limit := exchanges.waits.postponed_for) and runtime.may_start_over():
            outcome = Outcome(Verdict.POSTPONED, limit=limit)  # even if the user's code has caught that
        self._effects.is_given_up = outcome.verdict is Verdict.INTERRUPTED and may_write
        if outcome.may_have_acted or self._effects.is_given_up:
            outcome.prints = await self._fingerprints()
        for permit in self._clients.permits.values():
            permit.lapse()
        if runtime.progress:
            runtime.progress.flush()
        if exchanges:
            outcome.health = exchanges.health
        elif self._tool.service and runtime.has_begun and outcome.verdict is Verdict.SUCCEEDED:
            outcome.health = {self._tool.service.limit.name: True}  # through a client of its own
        self._clients.release()
        return outcome

    async def _fingerprints(self) -> list[Digest]:
        """The user's validators run where they did for the tool."""
        make = functools.partial(fingerprints.of_claim, self._tool, self._claim)
        return make() if self._tool.is_async else await self._shop.threads.run(make)

    def _take_permits(self) -> None:
        for rated in self._claim.rated:
            permit = Permit(self._shop.store, [rated], self._job.token)
            if rated.limit.startswith("service:"):
                self._clients.permits[rated.limit] = permit
            else:
                permit.lapse()

    def _outcome_of(self, error: BaseException) -> Outcome:
        secrets = self._clients.exchanges.secrets if self._clients.exchanges else ()
        if isinstance(error, InvalidArguments) and not self._runtime.has_begun:
            if self._claim.steps:  # a deploy or the date has changed what is valid: no reason to undo
                why = outcomes.clause(f"its function has taken steps, and cannot be run again. {error}")
                return Outcome(Verdict.REFUSED, why=why, diverged=True)
            return outcomes.error_result(Verdict.REFUSED, str(error))
        if isinstance(error, Denied):
            return outcomes.error_result(Verdict.DENIED, told.denied_by_the_guard(str(error)))
        if self._runtime.has_begun:
            outcome = outcomes.of_error(
                error, self._effects if self._claim.effect in ("idempotent", "write") else None, secrets
            )
        else:
            outcome = outcomes.of_error_beforehand(error, secrets)
        details.log_error(self._call, self._claim.step, error, outcome.why, secrets)
        if self._has_returned and outcome.verdict is not Verdict.INTERRUPTED:
            # A hook raised after the tool had finished, so its error cannot mean that nothing happened.
            why = f"an around_call hook raised {type(error).__name__} after it"
            outcome = Outcome(Verdict.INTERRUPTED, why=why)
        if outcome.why:
            outcome.detail = details.of_error(error, self._effects, secrets)
        return outcome

    async def _run_in_span(self) -> Outcome:
        attributes = {
            "gen_ai.tool.name": self._tool.name,
            "gen_ai.tool.call.id": self._call.id,
            "gen_ai.tool.type": "function",
            "toolq.run.id": self._call.run_id,
            "toolq.call.step": self._claim.step,
            "toolq.call.attempt": self._claim.attempt,
        }
        with tracing.span("execute_tool", self._tool.name, attributes, self._claim.trace):
            return await self._run_wrapped()

    def _run_wrapped(self) -> Awaitable[Outcome]:
        is_wrapped = self._shop.app.hooks.around_async or orm.uses_django()
        return self._run_in_async_hooks() if is_wrapped else self._run_in_place()

    async def _run_in_async_hooks(self) -> Outcome:
        async with contextlib.AsyncExitStack() as hooks:
            if orm.uses_django():  # for a `def` tool too: its guard or a hook may be async
                await hooks.enter_async_context(orm.task_scope())
            for around in self._shop.app.hooks.around_async:
                await hooks.enter_async_context(around(self._call))
            return await self._run_in_place()

    def _run_in_place(self) -> Awaitable[Outcome]:
        threads = self._shop.threads
        if self._tool.is_async:
            return self._run_in_hooks(threads.invoke)
        return threads.run(lambda: run_to_end(self._run_in_hooks(self._invoke_from_thread)))

    async def _invoke_from_thread(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        result = function(*arguments)
        return wait_on(self._shop.loop, awaited(result)) if inspect.isawaitable(result) else result

    async def _run_in_hooks(self, invoke: Invoke) -> Outcome:
        arguments = self._tool.parameters.validate(self._claim.arguments.data)
        if self._claim.step == "compare":
            return fingerprints.compare(self._tool, self._claim)
        if not self._shop.app.hooks.around:
            return await self._run_step(invoke, arguments)
        with contextlib.ExitStack() as hooks:
            for around in self._shop.app.hooks.around:
                hooks.enter_context(around(self._call))
            return await self._run_step(invoke, arguments)

    async def _run_step(self, invoke: Invoke, arguments: dict[str, Any]) -> Outcome:
        tool, call, step = self._tool, self._call, self._claim.step
        if step == "poll":
            with self._beginning():
                return await self._poll(invoke)
        if step == "reconcile":
            if not self._functions.can_reconcile:
                raise ConfigurationError(f"Tool {tool.name!r} no longer has a reconcile function.")
            with self._beginning():
                return await self._functions.reconcile(invoke, arguments, self._outcome_of_result)
        if tool.guard and not self._claim.steps:  # once it has taken one, its steps have their own
            # The guard gets arguments of its own, so that what runs is what was approved.
            await pass_guard(invoke, tool.guard, tool.parameters.validate(self._claim.arguments.data), call)
        if step == "screen":
            return await self._screen(invoke, arguments)
        if self._claim.dry_run:
            return outcomes.of_result(told.DRY_RUN, (), call)
        if self._job.stopped:  # while a hook or the guard ran
            return Outcome(Verdict.UNSTARTED)
        function = self._functions.bind(arguments, self._claim)
        with self._beginning():
            if stepper := self._runtime.stepper:
                return await self._take_steps(stepper, invoke, function)
            return await self._outcome_of_result(
                await (awaited(function()) if tool.is_async else invoke(function))
            )

    async def _take_steps(self, stepper: Stepper, invoke: Invoke, function: Callable[[], Any]) -> Outcome:
        self._effects.only_takes_steps = True
        try:
            result = await invoke(function)
            if isinstance(result, Pending | Ask):
                raise DirectCall(
                    f"Its function returned {type(result).__name__}, which only a step's tool may."
                )
        except BaseException as error:
            first = outcomes.first_of(error)  # a TaskGroup wraps a step's failure
            cause = first if isinstance(first, ToolError) else error
            if outcome := stepper.end(cause):
                if outcome.diverged and isinstance(cause, Exception):  # which is why it took no more of them
                    raised = self._outcome_of(cause)
                    why = raised.why or f"it failed: {values.as_content(raised.value)}"
                    outcome.detail = f"because {why} {raised.detail}"
                return outcome
            raise cause  # noqa: B904
        finally:
            self._effects.only_takes_steps = False
        return stepper.end(None) or await self._outcome_of_result(result)

    def _beginning(self) -> contextlib.AbstractContextManager[None]:
        if self._clients.exchanges and self._clients.exchanges.waits.postponed_for:
            raise Postponed  # a guard or a hook has swallowed it, and so has passed without its answer
        self._runtime.has_begun = True
        return self._effects.watching()

    async def _screen(self, invoke: Invoke, arguments: dict[str, Any]) -> Outcome:
        tool = self._tool
        if self._claim.dry_run:
            return Outcome(Verdict.SCREENED)
        key = fill_key(tool.key, tool.key_defaults, arguments, self._claim) if tool.key else None
        # In a deploy, the call may have pinned a check that this code lacks. A person stands in for it.
        lacks_a_check = bool(set(self._claim.screens) - set(tool.screens) - {"k"})
        must_ask = lacks_a_check or await needs_approval(invoke, tool, arguments, self._call)
        return Outcome(Verdict.SCREENED, key=key, delay=tool.approval_timeout if must_ask else None)

    async def _poll(self, invoke: Invoke) -> Outcome:
        pending = json.loads(self._claim.pending.data)
        if "location" in pending:
            service = self._shop.app.services[pending["service"]]
            return await self._outcome_of_result(await invoke(responses.poll, service, pending))
        return await self._outcome_of_result(await self._functions.poll(invoke, pending["state"]))

    async def _outcome_of_result(self, result: Any) -> Outcome:
        tool = self._tool
        if lazy.may_be_lazy(result):
            result = await lazy.Finisher(self._shop.loop).finish(result)
        if isinstance(result, httpx.Response):
            result = responses.read(result)
        self._has_returned = True
        secrets = self._clients.exchanges.secrets if self._clients.exchanges else ()
        if isinstance(result, Ask):
            text = hide(str(result.question), secrets)
            question = text[: sizes.MAX_QUESTION_CHARS].encode(errors="replace") or b"?"
            return Outcome(Verdict.ASKED, state=question, delay=tool.pending_timeout or _QUESTION_SECONDS)
        if not isinstance(result, Pending):
            return outcomes.of_result(result, secrets, self._call)
        is_located = isinstance(result, responses.Located)
        interval = None
        if is_located or self._functions.can_poll:
            asked = result.poll_after
            interval = asked if asked and 0 < asked < math.inf else tool.poll_interval
        state = to_json(result.state if is_located else {"state": result.state})
        delay, keeps_places = self._functions.job_seconds, self._functions.keeps_places
        return Outcome(
            Verdict.PENDING, state=state, delay=delay, interval=interval, keeps_places=keeps_places
        )
