"""The servers that every system shares."""

import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from tests.support.services import Postgres, free_port
from tests.support.site import Site

HERE = Path(__file__).parent
_TELEMETRY_OFF = {"LANGSMITH_TRACING": "false", "OTEL_SDK_DISABLED": "true", "HF_HUB_DISABLE_TELEMETRY": "1"}
_TELEMETRY_OFF |= {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1", "PYDANTIC_AI_NO_BANNER": "1"}


def task(steps: int, latency: float = 0) -> str:
    return f"steps={steps} latency={latency}"


class Rig(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.postgres, port = Postgres(durable=True), free_port()
        self.callback(self.postgres.close)
        # The time of a run's last commit is its end. The setting takes a restart.
        self.postgres.stop()
        (self.postgres.folder / "data" / "postgresql.auto.conf").write_text("track_commit_timestamp = on\n")
        self.postgres.start()
        self.model_server = subprocess.Popen([sys.executable, HERE / "model_server.py", str(port)])
        self.callback(self.model_server.kill)
        self.model_url = f"http://127.0.0.1:{port}"
        self.environment = {"OPENAI_BASE_URL": f"{self.model_url}/v1", "OPENAI_API_KEY": "benchmark", **_TELEMETRY_OFF}

    @cached_property
    def template(self) -> str:
        """The name of a database with this app's tables and its admin, which is quicker to copy than to migrate."""
        name: str = self.postgres.new_database()
        with tempfile.TemporaryDirectory() as folder:
            site = Site(folder, DATABASE_URL=self.postgres.url(name), **self.environment)
            self.callback(site.close)
            site.set_up()
        return name
