"""What was taught, lesson by lesson."""

from collections import defaultdict
from typing import Literal, NamedTuple

from edgecil_device.state.knowledge import Knowledge, Part


class Lesson(NamedTuple):
    # A correction makes an event an example of its label. A false alarm counts against its label.
    kind: Literal["lesson", "correction", "false alarm", "background"]
    label: str | None
    # In seconds since 1970, or 0.
    time: int
    examples: int
    ids: tuple[str, ...]

    @property
    def description(self) -> str:
        return f"a {self.kind} of {self.label!r}" if self.label else "a stretch of background"


def lessons_of(knowledge: Knowledge) -> list[Lesson]:
    """Those that still count, oldest first."""
    by_lesson: dict[tuple[int, str | None], list[Part]] = defaultdict(list)
    parts = sorted(knowledge.parts(), key=lambda part: part.step)
    background_steps = {part.step for part in parts if not (part.label or part.against)}
    for part in parts:
        # The false alarms that a stretch of background would have raised are part of it.
        is_background = not part.label and part.step in background_steps and not part.is_correction
        by_lesson[part.step, None if is_background else part.label or part.against].append(part)
    lessons = (_lesson(label, own, knowledge.steps[step].time) for (step, label), own in by_lesson.items())
    # The same recordings count once.
    return list({lesson.ids: lesson for lesson in lessons}.values())


def _lesson(label: str | None, parts: list[Part], time: int) -> Lesson:
    ids = tuple(part.examples.id for part in parts)
    if not (own := [part for part in parts if part.label == label and (label or not part.against)]):
        return Lesson("false alarm", label, time, len(parts), ids)
    count = sum(len(part.examples.embeddings) for part in own)
    if label is None:
        return Lesson("background", None, time, count, ids)
    return Lesson("correction" if own[0].is_correction else "lesson", label, time, count, ids)
