"""A device with no microphone, which runs the real update code."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from edgecil_device.broker import Link
from edgecil_device.broker_settings import BrokerSettings
from edgecil_device.model import Model
from edgecil_device.updates.agent import Agent


@contextmanager
def simulated_device(
    model: Model, broker: str, name: str, problem: Callable[[], str | None] = lambda: None
) -> Iterator[None]:
    link, stopping = Link(BrokerSettings(broker=broker), name), threading.Event()
    agent = Agent(link, model.installer, name, problem)
    thread = threading.Thread(target=agent.run, args=(stopping,), daemon=True)
    with link:
        thread.start()
        try:
            yield
        finally:
            stopping.set()
            agent.bell.set()
            thread.join()
