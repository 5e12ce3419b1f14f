"""One labelled recording, or a part of one."""

import msgspec

from edgecil.core.units import Excerpt, Seconds


class Clip(msgspec.Struct, frozen=True, omit_defaults=True):
    path: str
    labels: tuple[str, ...]
    recording: str  # shared by clips that were cut from one recording
    fold: int | None = None
    domain: str | None = None
    span: tuple[Seconds, Seconds] | None = None
    channel: int | None = None

    @property
    def label(self) -> str:
        return self.labels[0]

    @property
    def audio(self) -> str | Excerpt:
        if self.span:
            return Excerpt(self.path, *self.span, self.channel)
        return Excerpt(self.path, channel=self.channel) if self.channel else self.path
