"""An app whose every release adds a tool. RELEASE says which release this process runs."""

import os

from agents_app import tool

for number in range(1, int(os.environ["RELEASE"]) + 1):
    tool(lambda: "stamped", name=f"stamp_{number}", read_only=True)
