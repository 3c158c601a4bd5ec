"""A history that several models wrote, as the one that has it now is sent it."""

import bisect
from collections.abc import Iterable, Sequence

from toolq.core.provider import Provider
from toolq.core.stored import Stint
from toolq.core.summaries import Summary, is_summary
from toolq.providers import get_provider
from toolq.providers.convert import NO_MESSAGE, Conversion


def with_summarised(stints: Sequence[Stint], entries: Iterable[bytes]) -> list[Stint]:
    """All the stints of a whole history: those that its summaries have taken over, and these."""
    summaries = map(Summary.decode, filter(is_summary, entries))
    earlier = [Stint(ends=ends, format=format) for summary in summaries for ends, format in summary.stints]
    return sorted([*earlier, *stints], key=lambda stint: stint.ends)


class Handover:
    def __init__(
        self, stints: Sequence[Stint], target: Provider, conversion: Conversion | None = None
    ) -> None:
        self._stints, self._target, self._conversion = stints, target, conversion or Conversion(target)
        self.is_open = True  # the target has yet to write anything

    def stored(self, entries: Iterable[bytes], first: int = 0) -> list[bytes]:
        """Entry for entry. `first` is the index of the first in the history."""
        converted = []
        if first:  # a summary comes before them
            self._conversion.follow_a_prompt()
        for index, entry in enumerate(entries, first):
            place = bisect.bisect(self._stints, index, key=lambda stint: stint.ends)
            if place < len(self._stints):
                converted.append(self._conversion.add(entry, get_provider(self._stints[place].format)))
            else:
                self.is_open = self.is_open and entry.startswith(NO_MESSAGE)
                converted.append(self._conversion.keep(entry))
        return converted

    def following(self, entries: Iterable[bytes]) -> list[bytes]:
        """Entries in the target's format that come next, as a request holds them. It can be asked again."""
        conversion = self._conversion.fork()
        return [*map(conversion.keep, entries), conversion.ending() if self.is_open else b""]
