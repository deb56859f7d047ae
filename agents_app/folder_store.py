"""Connects `MultiStepAgent.save` and `from_folder` to `definitions.folders`.

That module imports Django's models, which cannot be loaded while the package is. So it is imported on first use.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .core.agents import MultiStepAgent
from .core.llm.model import Model


class _Folders:
    def save(self, agent: type[MultiStepAgent], folder: Path, metadata: Mapping[str, Any]) -> Path:
        from .definitions import folders

        return folders.save(agent, folder, metadata)

    def load(self, folder: Path, model: Model | str | None) -> type[MultiStepAgent]:
        from .definitions import folders

        return folders.load(folder, model)


def install() -> None:
    MultiStepAgent._folder_store = _Folders()
