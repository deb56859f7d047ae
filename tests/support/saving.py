"""Code agents that work on files."""

from django.core.files.base import ContentFile

from agents_app import CodeAgent
from agents_app.core.files import kinds
from agents_app.models import Observation
from agents_app.runtime.history import attachments


def analyst(name="analyst", **attributes):
    settings = {"name": name, "provider": "openai", "model": name, "sandbox": "cpython"}
    return type("Analyst", (CodeAgent,), settings | attributes)


def block(*lines):
    return "<code>\n" + "\n".join(lines) + "\n</code>"


def write(path, content):
    """Return a line of code that writes the file."""
    return f"with open({path!r}, {'wb' if isinstance(content, bytes) else 'w'!r}) as file: file.write({content!r})"


def upload(name, content):
    return ContentFile(content, name)


def contents(run):
    return {file.name: file.read() for file in run.saved_files}


def add_saved_files(run, files):
    """Store files as if the code of the run's second step had saved them, for tests that start no sandbox."""
    uploads = [(attachments.Upload(kinds.media_type_of(data, path), data, path), None) for path, data in files.items()]
    with attachments.uploaded(run.pk, uploads) as rows:
        for row in rows:
            row.save()
    saved = {"text": "", "files": {row.name: str(row.pk) for row in rows}}
    Observation.objects.update_or_create(step=run.steps.get(number=2), defaults=saved)
    return rows
