"""Limits that the process puts on itself before any of the model's code runs. It cannot lift them again."""

import ctypes
import errno
import os
import resource
import struct
from typing import NoReturn

NO_PROCESSES = errno.EUSERS
"""What starting a process fails with. Nothing else gives this error, so the limit can be named to the model."""
_MAX_OPEN_FILES = 256

# For each machine: its column in the tables below, and its AUDIT_ARCH value.
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_CLONE, _MMAP = (56, 220), (9, 222)
_REFUSED: dict[int, dict[str, tuple[int, int | None]]] = {
    # Memory is limited for each process, and RLIMIT_NPROC does not bind root.
    NO_PROCESSES: {"fork": (57, None), "vfork": (58, None), "execve": (59, 221), "execveat": (322, 281)},
    # A network namespace does not cover every kind of socket.
    errno.ENETUNREACH: {"socket": (41, 198)},
    errno.EPERM: {
        # These hold memory that no limit counts.
        "memfd_create": (319, 279),
        "shmget": (29, 194),
        "semget": (64, 190),
        "msgget": (68, 186),
        "mq_open": (240, 180),
        # These would let the code run while the worker has paused it.
        "setsid": (112, 157),
        "setpgid": (109, 154),
        "timer_create": (222, 107),
        # Data work needs none of these parts of the kernel.
        "unshare": (272, 97),
        "setns": (308, 268),
        "ptrace": (101, 117),
        "process_vm_readv": (310, 270),
        "process_vm_writev": (311, 271),
        "add_key": (248, 217),
        "request_key": (249, 218),
        "keyctl": (250, 219),
        "bpf": (321, 280),
        "perf_event_open": (298, 241),
        "userfaultfd": (323, 282),
        "syslog": (103, 116),
    },
    # Under a worker that is root, the code owns the host's /dev/null. So changes of mode fail, or do nothing.
    errno.ENOTSUP: {"setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7)},
    0: {"chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53)},
}
_FIRST_RECENT_CALL = 424
"""Calls from Linux 5.1 on, such as io_uring and clone3, appear not to exist. Libraries then use older ones."""
_CLONE_THREAD, _MAP_SHARED_ANONYMOUS = 0x10000, 0x21
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _FOURTH_ARGUMENT = 0, 4, 16, 40
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_MODE_FILTER = 22, 38, 2

_Instruction = tuple[int, int, int, int]
"""A BPF operation, how many instructions to skip if its test holds and if it does not, and its operand."""


def limit_resources(memory_bytes: int, disk_bytes: int) -> None:
    wanted = {
        resource.RLIMIT_AS: memory_bytes,
        resource.RLIMIT_FSIZE: disk_bytes,
        resource.RLIMIT_NOFILE: _MAX_OPEN_FILES,
        resource.RLIMIT_CORE: 0,
    }
    for kind, limit in wanted.items():
        ceiling = resource.getrlimit(kind)[1]
        value = limit if ceiling == resource.RLIM_INFINITY else min(limit, ceiling)
        resource.setrlimit(kind, (value, value))


def filter_system_calls() -> None:
    """Install the seccomp filter, or raise OSError."""
    system = os.uname()
    if system.sysname != "Linux" or system.machine not in _MACHINES or struct.calcsize("P") != 8:
        raise OSError(f"System calls can be filtered only on 64-bit Linux for {' and '.join(_MACHINES)}.")
    instructions = _program(*_MACHINES[system.machine])
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in instructions))
    program = ctypes.create_string_buffer(struct.pack("HP", len(instructions), ctypes.addressof(code)))
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
    if prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or prctl(
        _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(program), 0, 0
    ):
        raise OSError(f"The kernel refused a seccomp filter: {os.strerror(ctypes.get_errno())}.")
    # The real function would only return a status, which the model's code seldom reads.
    vars(os)["system"] = _refuse_process


def _refuse_process(command: object) -> NoReturn:
    raise OSError(NO_PROCESSES, "No process can be started")


def _program(column: int, architecture: int) -> list[_Instruction]:
    program = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), _fail(errno.ENOSYS)]
    program += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _FIRST_RECENT_CALL), _fail(errno.ENOSYS)]
    for error, calls in _REFUSED.items():
        for numbers in calls.values():
            if (number := numbers[column]) is not None:
                program += [(_IF_EQUAL, 0, 1, number), _fail(error)]
    program += _fail_on_flags(_CLONE[column], _FIRST_ARGUMENT, _CLONE_THREAD, 0, NO_PROCESSES)
    # Shared pages stay in memory when a part of their mapping is removed, and are then no longer counted.
    shared = _MAP_SHARED_ANONYMOUS
    program += _fail_on_flags(_MMAP[column], _FOURTH_ARGUMENT, shared, shared, errno.ENOMEM)
    return [*program, (_RETURN, 0, 0, _ALLOW)]


def _fail_on_flags(call: int, argument: int, mask: int, flags: int, error: int) -> list[_Instruction]:
    test = [(_LOAD, 0, 0, argument), (_AND, 0, 0, mask), (_IF_EQUAL, 0, 1, flags)]
    return [(_IF_EQUAL, 0, 5, call), *test, _fail(error), (_RETURN, 0, 0, _ALLOW)]


def _fail(error: int) -> _Instruction:
    return _RETURN, 0, 0, _FAIL | error
