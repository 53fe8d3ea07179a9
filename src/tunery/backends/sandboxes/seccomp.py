"""A filter of the system calls that reach past namespaces, or that no training script needs."""

import errno
import os
import socket
import struct

_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
# Their numbers on each of those.
_SOCKET = (41, 198)
_REFUSED = {
    # The server's keyring is inherited.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # They hold memory that belongs to no process.
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    # They show the machine, or have often been the way into its kernel.
    "syslog": (103, 116),
    "perf_event_open": (298, 241),
    "bpf": (321, 280),
    "userfaultfd": (323, 282),
    "io_uring_setup": (425, 425),
}
_NETLINK = 16
# Others, such as a virtual machine's sockets to its host, are not held by a network namespace.
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, _NETLINK)
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL, _FIRST_X32_CALL = 0x7FFF0000, 0x50000, 0x40000000


def program() -> bytes:
    """In classic BPF. A jump gives how many steps to skip if it holds, and if it does not."""
    machine = os.uname().machine
    if machine not in _ARCHITECTURES:
        raise OSError(f"tunery has no filter of system calls for {machine}.")
    column = list(_ARCHITECTURES).index(machine)
    allow, refuse = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _FAIL | errno.ENOSYS)
    steps = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, _ARCHITECTURES[machine]), refuse]
    steps += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _FIRST_X32_CALL), refuse]
    for numbers in _REFUSED.values():
        steps += [(_IF_EQUAL, 0, 1, numbers[column]), refuse]
    steps += [(_IF_EQUAL, 1, 0, _SOCKET[column]), allow, (_LOAD, 0, 0, _FIRST_ARGUMENT)]
    for family in _FAMILIES:
        steps += [(_IF_EQUAL, 0, 1, family), allow]
    steps.append((_RETURN, 0, 0, _FAIL | errno.EAFNOSUPPORT))
    return b"".join(struct.pack("HBBI", *step) for step in steps)
