"""Reads one file from standard input, and prints the outcome as JSON. Its one argument is the job, also as JSON."""

import json
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path


def main() -> None:
    job = json.loads(sys.argv[1])
    sys.path[:] = [str(Path(__file__).parent), *job["path"]]
    try:
        reader = import_module(job["reader"])
    except ImportError as error:
        print(json.dumps({"missing": str(error)}))
        return
    with suppress(ImportError, ValueError):  # Windows has no such limits, and macOS refuses the one on memory.
        resource = import_module("resource")
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (job["seconds"],) * 2)
        resource.setrlimit(resource.RLIMIT_DATA, (job["memory"],) * 2)
    # The parent reads this line as proof that a later crash was the file's doing.
    print(flush=True)
    print(json.dumps(reader.read(sys.stdin.buffer.read(), **job["limits"])))


if __name__ == "__main__":
    main()
