"""Which calls a doubt bars, and which denials it explains. checker.py states the rule."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass

from tests.chaos.calls import NOT_RUN, Call, grouped

KINDS = IDENTICAL, SAME_KEY, SAME_TOOL, MADE_BEFORE, TOLD_UNKNOWN, TURNED_AWAY = (
    "identical",
    "with the same key",
    "of the same tool in that conversation",
    'identical, made before "it happened"',
    'after "it happened", by a model told "unknown"',
    'after "it happened", by a model denied elsewhere',
)
RARE = MADE_BEFORE, TURNED_AWAY  # so only the run without an archive insists on them
UNSEEN = NO_DOUBT, OTHER_WORDS, AFRESH = (
    "with nothing in doubt",
    "in another run, with no key and other arguments",
    "asked afresh after the resolution",
)
_UNSURE = re.compile("may have taken effect|failed after some of its writes")


@dataclass(frozen=True)
class Doubt:
    """A time for which a call was certainly in doubt."""

    call: Call
    since: float
    until: float
    has_happened: bool


def _doubt_about(call):
    untrue = [at for at, state in call.ends if state in NOT_RUN and call.had_taken_effect(at)]
    signs = [at for at, state in call.ends if state == "unknown"] + untrue
    reported = min(
        signs, default=0
    )  # a true failure may come before it, if a doubt below it is resolved later
    signs += [line["at"] for line in call.noted("reconcile")]
    if not signs:
        return None
    true_ends = (end for end in call.ends if end[1] != "unknown" and end[0] not in untrue)
    until, state = next((end for end in true_ends if end[0] >= reported), (math.inf, None))
    return Doubt(call, min(signs), until, state == "succeeded")


def _subjects(call):
    """What it may share with another call, the closest likeness first."""
    subjects = {IDENTICAL: call.identity, SAME_KEY: call.key, SAME_TOOL: (call.tool, call.scope)}
    return [(relation, subject) for relation, subject in subjects.items() if subject]


class _Relatives:
    def __init__(self, calls):
        self._filed = defaultdict(list)
        for call in calls:
            for subject in _subjects(call):
                self._filed[subject].append(call)

    def of(self, call):
        found = {}
        for subject in _subjects(call):
            for other in self._filed.get(subject, []):
                if other is not call:
                    found.setdefault(other, subject[0])
        return found.items()


def _last_made(call, before):
    return max(at for at in (call.made, *call.retried) if at <= before)


def _says_it_happened(earlier, text):
    return earlier.is_named_in(text) and not _UNSURE.search(text)


class Doubts:
    def __init__(self, calls, faults, excused):
        writes = [call for call in calls if call.effect != "read"]
        self._doubts = {
            call: doubt for call in writes if call not in excused and (doubt := _doubt_about(call))
        }
        self._doubted = _Relatives(self._doubts)
        interrupted = [call for call in writes if call.was_interrupted(faults)]
        self._interrupted = _Relatives(interrupted)
        self._interrupted_of = grouped(
            (call for call in interrupted if call.attempts), lambda call: call.tool
        )
        self._on_invoice = grouped(writes, lambda call: call.invoice or call.op)
        self._denied_in = grouped(
            (call for call in writes if call.state == "denied"), lambda call: call.scope
        )

    def bars(self, call):
        """Each call whose doubt bars this one, with the kind of repeat that it would be."""
        found = ((other, self._kind(call, self._doubts[other], how)) for other, how in self._doubted.of(call))
        return {other: kind for other, kind in found if kind}

    def _kind(self, call, doubt, relation):
        # A call that never started is judged at its end, for the count of what was attempted.
        moments = [at for at, _ in call.attempts or call.ends]
        if relation == SAME_TOOL and not call.by_model:
            return None
        for at in moments[:1] if relation == SAME_TOOL or call.effect != "write" else moments:
            made = _last_made(call, at)
            made = made if doubt.since < made < doubt.until else max(made, call.woken_by)
            if relation == SAME_KEY and not call.by_model:  # it waits for the resolution
                if call.attempts and doubt.since < at < doubt.until:
                    return relation
                continue
            if doubt.since < at < doubt.until or (doubt.has_happened and doubt.since < made < doubt.until):
                return relation
            if doubt.has_happened and relation == IDENTICAL and made < doubt.until < at:
                return MADE_BEFORE
        if not (doubt.has_happened and doubt.until < call.made and self._is_wondering(call, doubt.call)):
            return None
        return TOLD_UNKNOWN if call.scope == doubt.call.scope else TURNED_AWAY

    def _is_wondering(self, call, earlier):
        """Whether the model had read that `earlier` may have happened, and not that its invoice was paid."""
        payers = self._on_invoice[earlier.invoice or earlier.op]
        has_wondered = False
        for vendor_id, text in call.had_read:
            is_its_result = vendor_id == earlier.vendor_id
            if (is_its_result and text.startswith("ok ")) or any(_says_it_happened(p, text) for p in payers):
                return False
            has_wondered |= bool(_UNSURE.search(text)) and (is_its_result or earlier.is_named_in(text))
        return has_wondered

    def why_unseen(self, repeat, earlier_payers):
        started = repeat.attempts[-1][0] if repeat.attempts else repeat.made  # or its record was replaced
        doubts = [self._doubts[call] for call in earlier_payers if call in self._doubts]
        if any(doubt.since < started < doubt.until for doubt in doubts):
            return OTHER_WORDS
        return AFRESH if any(doubt.until <= _last_made(repeat, started) for doubt in doubts) else NO_DOUBT

    def _met_an_open_doubt(self, call):
        """While another doubt locks its tool in its conversation, the notice is kept for a later turn.

        That doubt too is taken at its longest: it begins before `reconcile` is seen to ask about it.
        """
        return any(
            (other.tool, other.scope) == (call.tool, call.scope)
            and other.attempts[0][0] <= call.made <= other.settled
            for other, _ in self._interrupted.of(call)
        )

    def _was_put_off_in_a_doubt(self, call):
        return call.woken_by and any(
            other.attempts[0][0] <= call.stored <= other.settled for other in self._interrupted_of[call.tool]
        )

    def justify(self, denied):
        return any(
            self._justifies(other, denied, relation) for other, relation in self._interrupted.of(denied)
        )

    def _justifies(self, earlier, denied, relation):
        """Takes the doubt at its longest: from the first attempt until the call was settled."""
        if relation != IDENTICAL and not denied.by_model:
            return False
        since, until = earlier.attempts[0][0], earlier.settled
        if since <= denied.settled <= until:
            return True
        if earlier.state != "succeeded" or denied.settled < since:
            return False
        made = denied.stored if self._was_put_off_in_a_doubt(denied) else _last_made(denied, denied.settled)
        if made <= until:
            return relation != SAME_TOOL
        before = [call for call in self._denied_in[denied.scope] if call.made < denied.made]
        heard = [call for call in before if call.by_model and call.history == denied.history]
        if denied.tool == earlier.tool:  # what another tool's call was told does not use up the notice
            heard = [call for call in heard if call.tool == earlier.tool]
        heard = [call for call in heard if not self._met_an_open_doubt(call)]
        if any(call.made > until and _says_it_happened(earlier, call.result) for call in heard):
            return False
        if denied.scope == earlier.scope and (earlier.was_unknown or denied.history == earlier.history):
            return earlier.was_unknown
        return any(
            since <= call.settled <= until and earlier in dict(self._interrupted.of(call)) for call in before
        )
