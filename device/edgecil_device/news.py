"""Lets threads sleep until something that they show has changed."""

import threading


class News:
    def __init__(self) -> None:
        self._bells: list[threading.Event] = []

    def subscribe(self, bell: threading.Event) -> threading.Event:
        """`bell` is set at once, and at all news from now on. Its owner clears it before it looks."""
        self._bells.append(bell)
        bell.set()
        return bell

    def announce(self) -> None:
        for bell in self._bells:
            bell.set()
