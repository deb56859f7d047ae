from django.core.management import execute_from_command_line


def main() -> None:
    """`manage.py`, and the `agentsite` command of an installed package."""
    execute_from_command_line()
