"""How each processor passes a system call, and the numbers of those that matter here."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Processor:
    """A processor's calling convention. Registers are indices into those that ptrace reports."""

    audit_code: int
    registers: int
    arguments: tuple[int, ...]
    result: int
    number: int
    stack: int
    numbers: dict[str, int]
    # ARM takes a changed call's number through a register set of its own.
    number_set: int | None = None


def _numbers(table: str) -> dict[str, int]:
    pairs = (pair.split("=") for pair in table.split())
    return {name: int(number) for name, number in pairs}


_EVERYWHERE = """
    pidfd_send_signal=424 io_uring_setup=425 openat2=437 faccessat2=439 fchmodat2=452
    setxattrat=463 getxattrat=464 listxattrat=465 removexattrat=466 file_setattr=469
"""
_X86_64 = """
    open=2 stat=4 lstat=6 lseek=8 access=21 connect=42 sendto=44 sendmsg=46 bind=49 execve=59
    kill=62 truncate=76 getdents=78 getcwd=79 chdir=80 rename=82 mkdir=83 rmdir=84 creat=85 link=86
    unlink=87 symlink=88 readlink=89 chmod=90 fchmod=91 chown=92 fchown=93 lchown=94
    rt_sigqueueinfo=129 utime=132 mknod=133 statfs=137 pivot_root=155 chroot=161 settimeofday=164
    mount=165 umount2=166 swapon=167 swapoff=168 reboot=169 sethostname=170 setxattr=188
    lsetxattr=189 fsetxattr=190 getxattr=191 lgetxattr=192 listxattr=194 llistxattr=195
    removexattr=197 lremovexattr=198 fremovexattr=199 tkill=200 getdents64=217 clock_settime=227
    tgkill=234 utimes=235 inotify_add_watch=254 openat=257 mkdirat=258 mknodat=259 fchownat=260
    futimesat=261 newfstatat=262 unlinkat=263 renameat=264 linkat=265 symlinkat=266 readlinkat=267
    fchmodat=268 faccessat=269 utimensat=280 rt_tgsigqueueinfo=297 sendmmsg=307 renameat2=316
    execveat=322 statx=332
"""
_AARCH64 = """
    setxattr=5 lsetxattr=6 fsetxattr=7 getxattr=8 lgetxattr=9 listxattr=11 llistxattr=12
    removexattr=14 lremovexattr=15 fremovexattr=16 getcwd=17 inotify_add_watch=27 mknodat=33
    mkdirat=34 unlinkat=35 symlinkat=36 linkat=37 renameat=38 umount2=39 mount=40 pivot_root=41
    statfs=43 truncate=45 faccessat=48 chdir=49 chroot=51 fchmod=52 fchmodat=53 fchownat=54
    fchown=55 openat=56 getdents64=61 lseek=62 readlinkat=78 newfstatat=79 utimensat=88
    clock_settime=112 kill=129 tkill=130 tgkill=131 rt_sigqueueinfo=138 reboot=142 sethostname=161
    settimeofday=170 bind=200 connect=203 sendto=206 sendmsg=211 execve=221 swapon=224 swapoff=225
    rt_tgsigqueueinfo=240 sendmmsg=269 renameat2=276 execveat=281 statx=291
"""

PROCESSORS = {
    "x86_64": Processor(
        audit_code=0xC000003E,
        registers=27,
        arguments=(14, 13, 12, 7, 9, 8),
        result=10,
        number=15,
        stack=19,
        numbers=_numbers(_X86_64 + _EVERYWHERE),
    ),
    "aarch64": Processor(
        audit_code=0xC00000B7,
        registers=34,
        arguments=(0, 1, 2, 3, 4, 5),
        result=0,
        number=8,
        stack=31,
        numbers=_numbers(_AARCH64 + _EVERYWHERE),
        number_set=0x404,
    ),
}
