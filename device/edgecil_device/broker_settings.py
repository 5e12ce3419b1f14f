"""How to reach a broker. A device that has none never loads the MQTT client."""

import msgspec

from edgecil_core import defaults


class BrokerSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    # HOST, HOST:PORT, mqtt://… or, for TLS, mqtts://…
    broker: str
    username: str | None = None
    password: str | None = None
    # A certificate to trust in place of the system's. It turns TLS on.
    ca_file: str | None = None
    prefix: str = defaults.TOPIC_PREFIX
    group: str = defaults.GROUP
    home_assistant: bool = True
