"""Gives freed memory back to the system."""

import ctypes
import sys


def return_free_memory() -> None:
    """glibc keeps much of what is freed, and keeps it anew for each thread."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
