"""The files that a run's code saved. Each version is an attachment, which its block's observation names by path."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from django.db.models import Count, Sum

from ... import conf, logs
from ...core.files import kinds
from ...core.files.preparing import MAX_BYTES
from ...core.jsonvalues import dumps
from ...models import Attachment, Observation, Run
from ..infra.db import despite_outage
from . import attachments

logger = logging.getLogger(__name__)

MAX_FILES_PER_RUN = 200
MAX_BYTES_PER_RUN = 200_000_000
_LISTED = 20


@dataclass
class Saving:
    """One block's files, from when they are put in storage until their rows are committed."""

    rows: list[Attachment] = field(default_factory=list)
    changes: dict[str, str | None] = field(default_factory=dict)
    """The value for `Observation.files`."""
    refused: dict[str, str] = field(default_factory=dict)
    """Why each of these paths was not kept."""
    is_as_written: bool = True

    def store(self, run: Run, files: Mapping[str, bytes | None], before_each: Callable[[], None]) -> None:
        """Put the files in storage, which can be slow. One that cannot be kept does not fail the block."""
        count, size = despite_outage(lambda: _saved_so_far(run))
        for path, content in files.items():
            if content is None:
                self.changes[path] = None
            elif reason := _refusal(path, len(content), count, size):
                self.refused[path] = reason
            else:
                before_each()
                if row := self._store(run, path, content):
                    count, size = count + 1, size + (row.size or 0)
        self.is_as_written = self.is_as_written and not self.refused

    def _store(self, run: Run, path: str, content: bytes) -> Attachment | None:
        upload = attachments.masked(attachments.Upload(kinds.media_type_of(content, path), content, path))
        self.is_as_written = self.is_as_written and upload.content == content
        try:
            with attachments.uploaded(run.pk, [(upload, None)]) as [row]:
                self.rows.append(row)
        except Exception as error:  # Each storage has its own errors.
            logger.error("A block's file could not be stored.", exc_info=logs.masked(error, conf.secrets().redact))
            self.refused[path] = f"the storage failed with {type(error).__name__}"
            return None
        self.changes[path] = str(row.pk)
        return row

    def report(self) -> str:
        """Return the lines that tell the model what was kept."""
        lists = {
            "Saved files": [f"{dumps(row.name)} ({row.size:,} bytes)" for row in self.rows],
            "Deleted files": [dumps(path) for path, attachment in self.changes.items() if attachment is None],
            "Not saved": [f"{path!r} ({reason})" for path, reason in self.refused.items()],
        }
        return "\n".join(f"{title}: {_listed(items)}" for title, items in lists.items() if items)

    def discard(self) -> None:
        """Delete the files from storage, unless their rows were committed after all."""
        if self.rows and not Attachment.objects.filter(pk=self.rows[0].pk).exists():
            for row in self.rows:
                try:
                    row.delete_files()
                except Exception as error:
                    logger.warning("A file is left for agents_prune --orphan-files: %s", type(error).__name__)


def _saved_so_far(run: Run) -> tuple[int, int]:
    blocks = Observation.objects.filter(step__run=run, files__isnull=False).values_list("files", flat=True)
    totals = run.attachments.filter(pk__in=_ids(blocks)).aggregate(count=Count("pk"), size=Sum("size", default=0))
    return totals["count"], totals["size"]


def _ids(blocks: Iterable[Mapping[str, str | None]]) -> list[str]:
    return [attachment for files in blocks for attachment in files.values() if attachment]


def _refusal(path: str, size: int, count_so_far: int, size_so_far: int) -> str:
    # The sandbox has checked that the path is relative and short. An invisible character could disguise its extension.
    if not "".join(path.split()).isprintable() or conf.secrets().redact(path) != path:
        return "a path may hold only printable characters and spaces, and no secret"
    if size > MAX_BYTES:
        return f"a file may have {MAX_BYTES // 10**6} MB"
    if count_so_far >= MAX_FILES_PER_RUN or size_so_far + size > MAX_BYTES_PER_RUN:
        return f"a run may save {MAX_FILES_PER_RUN} files and {MAX_BYTES_PER_RUN // 10**6} MB, counting each version"
    return ""


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _LISTED:,} more" if len(items) > _LISTED else ""
    return ", ".join(items[:_LISTED]) + more
