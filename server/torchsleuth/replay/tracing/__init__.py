"""Stands between a replay and the Linux kernel, for every program and library alike.

A seccomp filter stops the system calls that name a file, an address or a process, and the
supervisor rewrites or answers them through ptrace. That needs no privilege and no namespace.
"""
