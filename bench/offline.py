"""Keeps the engines off the network. Three of them report usage by default."""

import ctypes
import errno
import os
import platform
import socket
import struct
import sys

# The numbers of the system calls socket and seccomp.
SYSTEM_CALLS = {"x86_64": (41, 317), "aarch64": (198, 277)}
PR_SET_NO_NEW_PRIVS, SET_MODE_FILTER = 38, 1
# SPEC_ALLOW: older kernels would otherwise slow a filtered process with a Spectre mitigation.
FLAG_TSYNC, FLAG_SPEC_ALLOW = 1, 4
LOAD_WORD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
CALL_NUMBER, FIRST_ARGUMENT = 0, 16
ALLOW, FAIL_WITH = 0x7FFF0000, 0x00050000


def refuse_sockets() -> bool:
    """From now on, this process and its children can open only Unix sockets."""
    if platform.machine() not in SYSTEM_CALLS:
        return False
    socket_call, seccomp_call = SYSTEM_CALLS[platform.machine()]
    instructions = [
        (LOAD_WORD, 0, 0, CALL_NUMBER),
        (JUMP_IF_EQUAL, 0, 3, socket_call),
        (LOAD_WORD, 0, 0, FIRST_ARGUMENT),
        (JUMP_IF_EQUAL, 1, 0, socket.AF_UNIX),
        (RETURN, 0, 0, FAIL_WITH | errno.EACCES),
        (RETURN, 0, 0, ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    libc, word = ctypes.CDLL(None), ctypes.c_ulong
    libc.prctl(PR_SET_NO_NEW_PRIVS, word(1), word(0), word(0), word(0))
    flags = word(FLAG_TSYNC | FLAG_SPEC_ALLOW)
    return bool(libc.syscall(word(seccomp_call), word(SET_MODE_FILTER), flags, program) == 0)


def go_offline() -> None:
    """Call it before any engine is imported. The adapters keep out the other two reporters."""
    # ONNX Runtime reports as it loads, before disable_telemetry_events could be called.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if not refuse_sockets():
        print("note: no seccomp here; telemetry is off, but sockets are allowed", file=sys.stderr)
