import pytest


@pytest.fixture
def templates(settings, tmp_path):
    """Replaces the project's templates under agents/. Each argument is one template folder's files, by name."""
    made = []

    def replace(*folders):
        dirs = []
        for files in folders:
            made.append(folder := tmp_path / f"templates{len(made)}")
            dirs.append(folder)
            for name, text in files.items():
                (path := folder / "agents" / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, encoding="utf-8")
        settings.TEMPLATES = [{**settings.TEMPLATES[0], "DIRS": dirs}]

    return replace
