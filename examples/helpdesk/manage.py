#!/usr/bin/env python
import os
import sys
from pathlib import Path

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    sys.path.insert(1, str(Path(__file__).resolve().parents[2]))  # Only in a clone, where agents_app is not installed.
    os.environ["DJANGO_SETTINGS_MODULE"] = "helpdesk.settings"
    execute_from_command_line()
