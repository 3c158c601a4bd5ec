"""Which of its agent's models takes a turn."""

import json
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import orjson

from toolq import Agent, App, Call, ConfigurationError
from toolq.core.claims import CallClaim, ModelChoice, Setback, TurnClaim
from toolq.core.payloads import EMPTY, Digest, digest
from toolq.core.provider import ModelError
from toolq.core.redaction import redact
from toolq.declare.models import Model
from toolq.logs import log
from toolq.runtime.job import Job
from toolq.store.jobs import JobStore
from toolq.store.models import context_of, use_model
from toolq_orchestrator.model import ModelClient, Route
from toolq_orchestrator.pinned import PinnedAgent
from toolq_orchestrator.routes import Router

_CACHED_AGENTS = 256


class NotNow(Exception):
    """No model takes the turn now. Without a setback, the store has taken it back already."""

    def __init__(self, setback: Setback | None = None, message: str = "") -> None:
        self.setback, self.message = setback, message


def rules_of(agent: Agent) -> Mapping[str, object]:
    """The limits of its models, and those that every turn of it passes before it is claimed."""
    limits = {model.limit.name: model.limit.rule for model in agent.models if model.limit}
    before_a_claim = [*limits, f"endpoint:{agent.model}"] if agent.has_usual_model else []
    return {
        f"agent:{agent.name} {agent.model}": before_a_claim,
        **{f"limit:{name}": rule for name, rule in limits.items()},
    }


@dataclass(slots=True)
class _Candidate:
    namesakes: int  # how many models before it have its name
    agent: PinnedAgent


@dataclass(slots=True)
class _Candidates:
    pinned: list[_Candidate]  # those that this process can reach
    successors: list[_Candidate]  # the agent's present models, if there are none
    has_several: bool
    usual: Route | None  # if there is nothing to choose or resolve


def _namesakes(names: list[str]) -> list[int]:
    return [names[:position].count(name) for position, name in enumerate(names)]


def _declaration(pinned: Mapping[str, Any], namesakes: int, code: Agent | None) -> Model | None:
    """Its name alone stands for a model only if that is all that was declared."""
    named = [model for model in code.models if model.name == pinned["name"]] if code else []
    found = named[namesakes] if namesakes < len(named) and named[namesakes].api == pinned.get("api") else None
    if pinned.get("needs_code"):
        return found if found and found.has_own_access else None
    if pinned.get("has_additions"):
        return found
    return found or Model(name=pinned["name"], api=pinned.get("api"))


def _is_one_of_several(model: Model, code: Agent | None) -> bool:
    """Its limits are then not among those that a turn passes before it is claimed."""
    return code is not None and not code.has_usual_model and model in code.models


class Chooser:
    def __init__(self, app: App, store: JobStore, router: Router, client: ModelClient) -> None:
        self._app, self._store, self._router, self._client = app, store, router, client
        self._known: OrderedDict[tuple[str, str], _Candidates] = OrderedDict()

    async def choose(self, job: Job, claim: TurnClaim) -> tuple[PinnedAgent, Route]:
        """Brings `claim.run` up to date. Raises NotNow, ModelError or ConfigurationError."""
        run = claim.run
        key = run.agent or "", run.pin.text if run.pin else ""
        known = self._known.get(key) or await self._load(*key)
        if known.usual:
            agent = known.pinned[0].agent
            if run.author or run.format != agent.provider.name:
                await self._use(job, claim, ModelChoice(agent.declared.name, agent.provider.name))
            return agent, known.usual
        # In a rolling deploy, another orchestrator has the run's models. Otherwise they are gone for good.
        has_waited = claim.failures + 1 >= self._app.settings.model_attempts or (
            known.successors and run.choice >= known.successors[0].agent.position
        )
        candidates = known.pinned or (known.successors if has_waited else [])
        if not candidates:
            message = f"This orchestrator's code does not declare the model {run.model!r} of {run.agent!r}."
            raise ModelError(message, retryable=True)
        return await self._first_available(job, claim, candidates, known.has_several)

    async def _load(self, name: str, pin_hash: str) -> _Candidates:
        pin = await self._store.pin(pin_hash)
        if pin is None:
            raise ConfigurationError("Its pinned agent is gone from Redis; was it evicted or deleted?")
        fields, code = json.loads(pin), self._app.agents.get(name)  # orjson would round a huge integer
        if fields["needs_code"] and (code is None or (fields["output"] and not code.answer)):
            # In a rolling deploy, another orchestrator has it.
            raise ModelError(f"This orchestrator's code does not declare the agent {name!r}.", retryable=True)

        def candidates(models: list[dict[str, Any]], first: int) -> list[_Candidate]:
            counts = _namesakes([model["name"] for model in models])
            return [
                _Candidate(
                    count, PinnedAgent(fields, code, declared, position, self._router.fields(declared))
                )
                for position, (model, count) in enumerate(zip(models, counts, strict=True), first)
                if (declared := _declaration(model, count, code))
            ]

        models = fields.get("models") or [{"name": fields["model"]}]
        known = _Candidates(candidates(models, 0), [], len(models) > 1, None)
        if not known.pinned:
            known.successors = candidates(
                [model.pinned() for model in code.models] if code else [], len(models)
            )
            known.has_several = True  # so that the run remembers which has answered
        elif (
            len(models) == 1
            and (only := known.pinned[0].agent.declared).is_usual
            and not _is_one_of_several(only, code)
        ):
            known.usual = self._router.usual(known.pinned[0].agent)
        self._known[name, pin_hash] = known
        if len(self._known) > _CACHED_AGENTS:
            self._known.popitem(last=False)
        return known

    async def _first_available(
        self, job: Job, claim: TurnClaim, candidates: list[_Candidate], has_several: bool
    ) -> tuple[PinnedAgent, Route]:
        """The model that last answered the run comes first, then those after it, then those before."""
        run, problems = claim.run, list[Exception]()
        for candidate in sorted(candidates, key=lambda each: each.agent.position < run.choice):
            if candidate.agent.position in claim.passed_over:
                continue
            model, is_fallback = candidate.agent.declared, candidate is not candidates[0]
            try:
                route = await self._router.resolve(
                    candidate.agent, await self._call(job, claim, candidate), self._client
                )
            except (ConfigurationError, ModelError) as error:
                if not is_fallback and isinstance(error, ConfigurationError):
                    raise
                log.warning("A model cannot be asked", run=run.id, model=model.name, cause=redact(str(error)))
                problems.append(error)
                continue
            if await self._use(job, claim, _choice(candidate, route, has_several, is_fallback)):
                return candidate.agent, route
        if len(problems) < len(candidates):
            raise NotNow(Setback.NO_MODEL)
        # An outage of where the credentials are kept is waited out too, but says nothing of the model.
        is_outage = isinstance(problems[0], ModelError) and problems[0].is_outage
        raise NotNow(Setback.NO_MODEL, str(problems[0])) if is_outage else problems[0]

    async def _call(self, job: Job, claim: TurnClaim, candidate: _Candidate) -> Call:
        """What a model's functions are given, so that one function can serve a service too."""
        run = claim.run
        model = candidate.agent.declared
        is_asked = run.has_context and (model.has_own_access or model.header_functions)
        context = await context_of(self._store, run.id) if is_asked else EMPTY
        about = CallClaim("read", "", tenant=run.tenant, conversation=run.conversation, context=context)
        return Call(job.id, f"{run.agent}/{candidate.agent.position}", about, cast(Any, None))

    async def _use(self, job: Job, claim: TurnClaim, wanted: ModelChoice) -> bool:
        use = await use_model(self._store, job.id, job.token, wanted, claim.first_entry > claim.run.sent_from)
        if use.outcome == "later":
            raise NotNow
        claim.run = use.run or claim.run
        return use.outcome == "go"


def _choice(candidate: _Candidate, route: Route, has_several: bool, is_fallback: bool) -> ModelChoice:
    model, url = candidate.agent.declared, str(route.url)
    limit = model.limit if model.limit and (model.limit.has_rate or model.limit.rule.concurrency) else None
    return ModelChoice(
        model.name,
        model.provider.name,
        # Not of the credentials: a token that is renewed must not cost a run its reasoning.
        author=Digest(digest(orjson.dumps([model.name, candidate.namesakes, url]))),
        endpoint=Digest(digest(orjson.dumps([url, route.headers, route.account]))),
        choice=candidate.agent.position if has_several else None,
        is_fallback=is_fallback,
        limit=limit.name if limit else None,
    )
