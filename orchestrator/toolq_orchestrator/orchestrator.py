"""The orchestrator's role: one turn from its claim to its commit."""

import functools
import itertools
import os
from collections.abc import Awaitable, Callable, Container, Mapping
from typing import Any

import orjson

from toolq import App, ConfigurationError, InvalidInput, Unavailable
from toolq.client.schedules import keeper_of
from toolq.core import sizes, tracing
from toolq.core.claims import CompactionCommit, Setback, TurnClaim, TurnCommit
from toolq.core.provider import ModelError, Reply, Stop
from toolq.core.reading import to_keep
from toolq.core.redaction import redact, redacted_traceback
from toolq.core.summaries import SUMMARISER
from toolq.core.values import Pointer
from toolq.logs import log
from toolq.queue.intake import Slots
from toolq.runtime.job import Job, Stopped
from toolq.runtime.permits import MARGIN, Permit
from toolq.runtime.process import Offer, Process
from toolq_orchestrator.compaction import Compaction, MustCompact, too_long
from toolq_orchestrator.decision import TREE_IS_SPENT, Decision, Memo, TryAgain, Unusable
from toolq_orchestrator.drafts import drafts
from toolq_orchestrator.fallback import Chooser, NotNow, rules_of
from toolq_orchestrator.handover import sent_after, take_over
from toolq_orchestrator.meter import Meter, Prices
from toolq_orchestrator.model import ModelClient, Route
from toolq_orchestrator.pinned import PinnedAgent
from toolq_orchestrator.routes import Router
from toolq_orchestrator.text import TextStream
from toolq_orchestrator.transcripts import Transcript, Transcripts

DEFAULT_CONCURRENCY = 500
_WORTH_A_POINTER = 256

# Sends a request's body, given the call ids that are taken and where the reply's text goes.
Send = Callable[[bytes, Container[str], Callable[[str], None]], Awaitable[Reply]]


def _setback(error: ModelError) -> Setback:
    if error.is_spent:
        return Setback.SPENT
    if not error.retryable:
        return Setback.REFUSED if error.is_refusal else Setback.FAIL
    return Setback.THROTTLED if error.status == 429 else Setback.OUTAGE if error.is_outage else Setback.RETRY


def _pointers(claim: TurnClaim, entries: list[bytes], first_index: int) -> dict[int | None, bytes]:
    """Lets the store drop its own copy of each long prompt or result that the new entries hold intact."""
    places: list[int | None] = [*range(claim.run.width)] if claim.run.turn else [None]
    pointers, offset = {}, 0
    for place, item in zip(places, claim.unread[len(claim.unread) - len(places) :], strict=True):
        kind, length = item.value[:1], len(item.value) - 1
        if length >= _WORTH_A_POINTER and item.state in ("prompt", "succeeded") and kind != b"b":
            # By its start, since `find` is slow to prepare for a long one.
            found = entries[-1].find(item.value[1:_WORTH_A_POINTER], offset)
            offset = max(offset, found + 1)
            if found >= 0 and entries[-1].startswith(memoryview(item.value)[1:], found):
                offset = found + length
                pointers[place] = Pointer(kind, first_index + len(entries) - 1, found, length).encode()
    return pointers


async def _ask_until_accepted(
    send: Send,
    claim: TurnClaim,
    agent: PinnedAgent,
    route: Route,
    transcript: Transcript,
    memo: Memo,
    text: TextStream,
    compaction: Compaction,
) -> tuple[Reply, list[bytes]]:
    """The reply, and the entries that come before it in the history. Raises MustCompact."""
    paused = memo.paused.encode()
    tool_choice = "auto" if memo.has_called else agent.fields["tool_choice"]
    head, tail = agent.frame(route.url.host, tool_choice, claim.system, memo.carry)
    refusal = None
    versions = drafts(agent.provider, transcript.entries, claim, without_leftovers=memo.blames_leftovers)
    for number, draft in enumerate(versions):
        if transcript.size + sum(map(len, draft.added)) + len(paused) > sizes.MAX_HISTORY_BYTES:
            if compaction.can_help():
                raise MustCompact
            continue
        body = b"".join(
            (head, b",".join(filter(None, [*sent_after(transcript.handover, draft), paused])), tail)
        )
        try:
            reply = await send(body, transcript.call_ids, text.add)
        except ModelError as error:
            if error.is_too_long and compaction.can_help():
                raise MustCompact from None
            # A 403 may be a gateway's filter. And some servers answer 500 to what they cannot read, which
            # only time tells from an outage.
            is_suspect = error.status == 403 or (error.status == 500 and claim.is_last_try)
            if not (error.is_refusal or is_suspect) or text.has_begun:
                raise
            refusal = error
            continue
        if number:
            status = refusal and refusal.status
            log.warning("Files or text were left out of a refused request", run=claim.run.id, status=status)
        return reply, draft.added
    if (refusal is None or refusal.is_too_long) and compaction.take_leftovers():
        raise MustCompact
    if refusal:  # the last one is for what cannot be left out
        raise too_long(refusal) if refusal.is_too_long else refusal
    raise Unusable(
        "history_too_large", f"What must be sent is over the limit of {sizes.MAX_HISTORY_BYTES:,} bytes."
    )


class Orchestrator:
    """`environ` holds the vendors' keys and base URLs. With `stand_in`, every model is at those."""

    name = "orchestrator"

    def __init__(
        self,
        app: App,
        *,
        concurrency: int = DEFAULT_CONCURRENCY,
        environ: Mapping[str, str] = os.environ,
        stand_in: bool = False,
    ) -> None:
        self._app, self._slots = app, Slots(concurrency)
        self._model = ModelClient(app.settings.model_silence_seconds)
        self._router, self.tools = Router(environ, stand_in=stand_in), app.tools
        self._transcripts, self._prices = Transcripts(), Prices(stand_in=stand_in)

    def check_keys(self) -> None:
        """Raises ConfigurationError if no agent could run. Otherwise only runs that lack a key will fail."""
        problems = {name: self._router.problems(agent) for name, agent in self._app.agents.items()}
        if problems and all(
            len(problems[name]) == len(each.models) for name, each in self._app.agents.items()
        ):
            raise next(iter(problems.values()))[0]
        for name, found in problems.items():
            for problem in found:
                log.warning(str(problem), agent=name)

    async def start(self, process: Process) -> Offer:
        self._process, self._store = process, process.store
        await self._prices.load(self._app.agents.values())
        self._chooser = Chooser(self._app, self._store, self._router, self._model)
        rules = {name: rule for agent in self._app.agents.values() for name, rule in rules_of(agent).items()}
        return Offer(
            [(["turns"], [self._slots], self.handle)],
            self._slots,
            ["turns"],
            rules=rules,
            keep_schedules=keeper_of(self._app.schedules),
        )

    async def stop(self) -> None:
        await self._model.close()
        self._router.close()

    async def handle(self, job: Job) -> None:
        store, known = self._store, self._transcripts.take(job.id)
        claim = await store.claim_turn(job.id, job.token, known.nonce, known.end)
        if claim is None:
            return None
        job.is_leased = True
        if claim.run.pin is None:
            return await self._pin_delayed_run(job, claim)
        if claim.run.turn == 0 and claim.allowance is not None and claim.allowance <= 0:
            # A reply that is an answer passes any budget, so a loop of such children would never be stopped.
            reason = "max_total_tokens"
            return await store.release_turn(job.id, job.token, Setback.FAIL, TREE_IS_SPENT, reason=reason)
        meter = Meter(claim)
        if claim.run.turn == 0 and (why := meter.why_it_must_stop()):
            return await store.release_turn(job.id, job.token, Setback.FAIL, why, reason="max_cost")
        if self._process.is_draining:
            job.stop(Stopped.SHUTDOWN)
        text, timeout = TextStream(store, job), self._app.settings.model_timeout_seconds
        turn = await job.supervise(self._take_turn(job, claim, known, text, meter), timeout)
        rest, run_id = text.take_rest(), claim.run.id
        release = functools.partial(self._release, job, meter)
        try:
            if not turn.done() or turn.cancelled():
                if job.stopped is not Stopped.TIMEOUT:
                    return await release(Setback.HANDBACK)
                raise ModelError(f"The model did not finish within {timeout:g} s.", retryable=True)
            commit, transcript = turn.result()
        except TryAgain as failure:
            await release(Setback.RETRY, failure.message, memo=failure.memo)
        except NotNow as wait:
            if wait.setback:
                await release(wait.setback, wait.message)
        except ConfigurationError as error:
            log.error("A run failed", run=run_id, reason="configuration", cause=redact(str(error)))
            await release(Setback.FAIL, redact(str(error)), reason="configuration")
        except Unusable as failure:
            # A vendor's message may quote the prompt, so it goes to the run's record and not to the log.
            log.error("A run failed", run=run_id, reason=failure.reason)
            await release(Setback.REFUSED, failure.message, reason=failure.reason)
        except ModelError as error:
            log.warning(
                "A model request failed",
                run=run_id,
                model=claim.run.model,
                status=error.status,
                will_retry=error.retryable,
            )
            await release(_setback(error), str(error), after=error.retry_after, status=error.status)
        except Exception as error:
            log.error("A turn failed", run=run_id, traceback=redacted_traceback(error))
            await release(Setback.RETRY, f"The orchestrator raised {type(error).__name__}.")
        else:
            commit.bill = meter.bill
            if isinstance(commit, CompactionCommit):
                if not commit.reason and (why := meter.why_it_must_stop()):
                    commit.reason, commit.message = "max_cost", why
                if not commit.reason:  # first, since the turn's next claim may come before this reply
                    self._transcripts.keep(job.id, transcript)
                await store.commit_compaction(job.id, job.token, commit)
            elif await store.commit_turn(job.id, job.token, commit, rest):
                if commit.ending:
                    log.info("A run ended", run=run_id, state=commit.ending, reason=commit.reason or None)
                else:
                    self._transcripts.keep(job.id, transcript)

    async def _release(
        self, job: Job, meter: Meter, setback: Setback, message: str = "", **more: Any
    ) -> None:
        """An attempt that was billed and gave no turn is not made again once the money is spent."""
        if (
            setback not in (Setback.FAIL, Setback.REFUSED)
            and meter.bill
            and (why := meter.why_it_must_stop())
        ):
            setback, message, more = Setback.FAIL, why, {"reason": "max_cost"}
        await self._store.release_turn(job.id, job.token, setback, message, bill=meter.bill, **more)

    async def _pin_delayed_run(self, job: Job, claim: TurnClaim) -> None:
        """It gets its agent as the code has it now that it is due."""
        run, release = claim.run, functools.partial(self._store.release_turn, job.id, job.token)
        agent = self._app.agents.get(run.agent or "")
        try:
            if agent is None:  # in a rolling deploy, another orchestrator has it
                raise Unavailable(f"This orchestrator's code does not declare the agent {run.agent!r}.")
            await agent._fetch_tools()
            pin = agent._pin_run(run, claim.system.encode())
        except Unavailable as error:
            return await release(Setback.RETRY, str(error))
        except (ConfigurationError, InvalidInput) as error:
            return await release(Setback.FAIL, str(error), reason="configuration")
        return await self._store.pin_run(job.id, job.token, run, pin)

    async def _take_turn(
        self, job: Job, claim: TurnClaim, known: Transcript, text: TextStream, meter: Meter
    ) -> tuple[TurnCommit | CompactionCommit, Transcript]:
        agent, route = await self._chooser.choose(job, claim)
        meter.begin(agent, await self._prices.of(agent, route))
        run, memo = claim.run, Memo.read(claim.memo, claim.run.resumed)
        handover = take_over(claim, memo, agent, route)
        transcript = known.caught_up(claim, agent.provider, agent.deferred)
        transcript.handover = handover
        compaction = Compaction(agent, claim, transcript, memo)
        send = self._sender(job, claim, agent, route, meter)

        def ask_plainly(entry: bytes, max_tokens: int | None) -> Awaitable[Reply]:
            body = entry.join(agent.plain_frame(route.url.host, SUMMARISER, max_tokens))
            return send(body, (), lambda _: None)

        if compaction.is_due():
            return await compaction.step(self._store, ask_plainly), transcript
        try:
            reply, added = await _ask_until_accepted(
                send, claim, agent, route, transcript, memo, text, compaction
            )
        except MustCompact:
            return compaction.begin(), transcript
        if reply.stop is Stop.CONTEXT_FULL and compaction.can_help():
            return compaction.begin(reply.usage), transcript

        if run.turn == 0:
            memo.prompt_at = transcript.end + len(added) - 1
        transcript.call_ids.update(call.vendor_id for call in reply.calls)
        commit = Decision(agent, memo, reply, claim, meter).commit()
        if run.turn == 0 and commit.reason in (Stop.REFUSED, Stop.CONTEXT_FULL) and not commit.calls:
            # In the history it would fail later runs too, and so would what earlier runs left unread.
            if len(claim.unread) == 1 or memo.blames_leftovers:
                raise Unusable(str(commit.reason), commit.message)
            memo.blames_leftovers = True
            log.warning("A model refused a turn; trying without earlier runs' unread text", run=run.id)
            raise TryAgain(commit.message, orjson.dumps(memo))
        commit.pointers = _pointers(claim, added, transcript.end)
        commit.kept = to_keep(claim.unread, added) if run.reads_results else ()
        commit.entries = added + commit.entries
        transcript.extend(commit.entries, agent.provider)
        return commit, transcript

    def _sender(self, job: Job, claim: TurnClaim, agent: PinnedAgent, route: Route, meter: Meter) -> Send:
        run, numbers = claim.run, itertools.count()

        async def send(body: bytes, seen_ids: Container[str], on_text: Callable[[str], None]) -> Reply:
            reader = agent.provider.stream(f"{run.nonce[:8]}{run.turn}", seen_ids)
            meter.watch(reader)
            if claim.rated:  # one that is sent again does not wait for a permit, but counts against the rate
                number = next(numbers)
                permit = Permit(self._store, claim.rated, f"{job.token}/{number}" if number else job.token)
                permit.report_within(MARGIN * permit.window)
            request = self._model.ask(route, body, reader, on_text)
            return await (self._ask_in_span(claim, agent, request) if tracing.enabled() else request)

        return send

    async def _ask_in_span(self, claim: TurnClaim, agent: PinnedAgent, request: Awaitable[Reply]) -> Reply:
        attributes = {
            "gen_ai.provider.name": agent.provider.name.partition("-")[0],
            "gen_ai.request.model": agent.model,
            "gen_ai.conversation.id": claim.run.conversation,
            "toolq.run.id": claim.run.id,
        }
        with tracing.span("chat", agent.model, attributes, claim.run.trace or "") as span:
            reply = await request
            span.set_attribute("gen_ai.usage.input_tokens", reply.usage.input_tokens)
            span.set_attribute("gen_ai.usage.output_tokens", reply.usage.output_tokens)
            span.set_attribute("gen_ai.response.finish_reasons", [reply.stop.value])
            return reply
