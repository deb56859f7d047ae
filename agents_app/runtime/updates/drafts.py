"""Opens, extends and ends drafts, and keeps the cursor in step with each update that it gives out."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from typing import Any

from ...core.jsonvalues import JSONObject
from ...core.reading.drafts import Role
from .cursor import Cursor, Draft
from .types import DraftEnded, Outcome, Source, TextAdded, Update


class Output:
    """The updates of one read, and the cursor after the last of them."""

    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor
        self.updates: list[Update] = []

    def add(self, kind: type[Update], source: Source, /, **values: Any) -> None:
        self.updates.append(kind(source=source, cursor=self.cursor, **values))

    def draft_of(self, source: Source) -> Draft | None:
        return self.cursor.drafts.get(str(source.run))

    def pass_event(self, source: Source, number: int) -> None:
        """Move past an event. An ended draft is kept until now, or a reader who resumed would be given it again."""
        drafts = dict(self.cursor.drafts)
        if (draft := self.draft_of(source)) and draft.has_ended:
            del drafts[str(source.run)]
        self.cursor = replace(self.cursor, events={**self.cursor.events, source.turn: number}, drafts=drafts)

    def end_draft(self, source: Source, outcome: Outcome) -> None:
        if (draft := self.draft_of(source)) and not draft.has_ended:
            self._keep(source, replace(draft, has_ended=True))
            self.add(DraftEnded, source, draft=draft.id, outcome=outcome)

    def add_answer(self, source: Source, answer: str) -> None:
        """Complete the draft with the stored answer, or replace the draft if it does not begin that answer."""
        draft = self.draft_of(source)
        if draft and draft.has_ended and draft.step == 0:
            return
        if not (draft and not draft.has_ended and draft.begins(answer)):
            self.end_draft(source, Outcome.WITHDRAWN)
            draft = Draft(source.run.hex, 0, 0, Role.ANSWER)
        if len(answer) > draft.length or draft != self.draft_of(source):
            draft = self._extend(source, draft, answer[draft.length :])
        # Step 0 marks it as the stored answer, for a reader who resumes right after its end.
        self._keep(source, replace(draft, step=0))
        self.end_draft(source, Outcome.FINAL)

    def add_reply(self, source: Source, pieces: list[JSONObject]) -> None:
        """Give what is new in the reply that a run is receiving. `pieces` is all of it so far, in order."""
        attempt, step = pieces[0]["attempt"], pieces[0]["step"]
        for part, role, text in _parts(pieces):
            draft = self.draft_of(source)
            if not draft or draft.attempt != attempt or draft.part < part:
                self.end_draft(source, Outcome.NOTE if draft and draft.attempt == attempt else Outcome.WITHDRAWN)
                self._extend(source, Draft(attempt, part, step, role), text)
            elif draft.part == part and not draft.has_ended and len(text) > draft.length:
                self._extend(source, draft, text[draft.length :])

    def _extend(self, source: Source, draft: Draft, text: str) -> Draft:
        self._keep(source, draft := draft.extended(text))
        self.add(TextAdded, source, draft=draft.id, step=draft.step, role=Role(draft.role), text=text)
        return draft

    def _keep(self, source: Source, draft: Draft) -> None:
        self.cursor = replace(self.cursor, drafts={**self.cursor.drafts, str(source.run): draft})


def _parts(pieces: Iterable[JSONObject]) -> list[tuple[int, str, str]]:
    additions = (added for piece in pieces for added in piece["adds"])
    return [
        (part, role, "".join(text for _, _, text in group))
        for (part, role), group in groupby(additions, lambda added: (added[0], added[1]))
    ]
