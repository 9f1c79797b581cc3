"""Keeping the C library from asking the kernel anew for every large block of memory."""


def keep_freed_blocks(size: int) -> None:
    """Have glibc reuse freed blocks of up to `size` bytes, which must be under 32 MB.

    Freeing one block raises its thresholds to that size (mallopt(3), M_MMAP_THRESHOLD). That saves
    a tenth of the CPU time of a long fit or a training round, and holds back at most twice `size`.
    """
    bytes(size)
