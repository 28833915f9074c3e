"""The seccomp filter of every sandbox.

It refuses the parts of the kernel that builds and tests can do without, and that have a history of
flaws or reach past a namespace. Debuggers and sanitizers need `ptrace`, so that stays.
"""

import errno
import os
import socket
from functools import cache

from bot.problem import Problem

_REFUSED = {
    # A kernel built without a feature gives this error, so programs know to do without it.
    errno.ENOSYS: """
        io_uring_setup io_uring_enter io_uring_register
        add_key request_key keyctl
        bpf userfaultfd perf_event_open
    """,
    # Any user without privileges gets this one.
    errno.EPERM: """
        mount umount umount2 pivot_root mount_setattr open_tree open_tree_attr move_mount
        fsopen fsconfig fsmount fspick
        syslog
    """,
}
_SOCKET_FAMILIES = {socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK}


@cache
def compiled_filter() -> bytes:
    """Return the filter as a BPF program. Raises a `Problem` if libseccomp is missing."""
    try:
        import pyseccomp as seccomp
    except (RuntimeError, OSError):
        raise Problem(
            "forkbot needs the library libseccomp, and cannot load it. Install it with the "
            "system's package manager, such as `sudo apt install libseccomp2`."
        ) from None

    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    # 32-bit programs get the same rules. Every call of any other ABI, such as x32, fails.
    narrow = {seccomp.Arch.X86_64: seccomp.Arch.X86, seccomp.Arch.AARCH64: seccomp.Arch.ARM}
    if seccomp.system_arch() in narrow:
        rules.add_arch(narrow[seccomp.system_arch()])
    rules.set_attr(seccomp.Attr.ACT_BADARCH, seccomp.ERRNO(errno.ENOSYS))

    for error, names in _REFUSED.items():
        for name in names.split():
            # An older libseccomp does not know the newest calls for mounts. They need a
            # capability that no sandbox has.
            if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) != -1:
                rules.add_rule(seccomp.ERRNO(error), name)

    # The last test takes all 64 bits, so a family cannot hide behind those that the kernel drops.
    highest = max(_SOCKET_FAMILIES)
    odd = [seccomp.Arg(0, seccomp.EQ, n) for n in range(highest) if n not in _SOCKET_FAMILIES]
    for name in ("socket", "socketpair"):
        for test in (*odd, seccomp.Arg(0, seccomp.GT, highest)):
            rules.add_rule(seccomp.ERRNO(errno.EAFNOSUPPORT), name, test)

    with os.fdopen(os.memfd_create("filter"), "rb") as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
