"""The sound of a camera, or of any other stream. FFmpeg's errors are never chained, since they repeat the address."""

import math
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import av
from av.container import InputContainer

from edgecil_core.audio.channels import Mixer
from edgecil_core.audio.frames import audio_stream, frames_of, open_container, samples_of
from edgecil_core.audio.samples import Chunk, at_rate
from edgecil_core.errors import AudioError
from edgecil_core.redaction import host_of
from edgecil_core.types import Seconds
from edgecil_device.sources.source import Source, SourceOptions
from edgecil_device.tls import tls_context

SCHEMES = ("rtsp", "rtsps", "http", "https")
# A camera that wakes from sleep may take seconds over each of five requests.
OPEN_SECONDS: Seconds = 40
STALL_SECONDS: Seconds = 3
_TLS_PORTS = {"rtsps": 322, "https": 443}
_OPTIONS = {
    # UDP would lose packets in silence.
    "rtsp_transport": "tcp",
    "allowed_media_types": "audio",
    # Probing any longer only delays the first audio.
    "analyzeduration": "200000",
    "max_probe_packets": "4",
    # A stream of WAV has no length that it could state.
    "ignore_length": "1",
    # A playlist must not be able to name a file of ours.
    "protocol_whitelist": "tcp,tls,rtp,udp,http,https,httpproxy,crypto",
    # Older FFmpegs trust any certificate.
    "tls_verify": "1",
}


@contextmanager
def open_camera(address: str, options: SourceOptions) -> Iterator[Source]:
    scheme, separator, rest = address.partition("://")
    if not separator or scheme.lower() not in SCHEMES:
        raise AudioError(
            "The input looks like an address, but of no kind that can be read.",
            "Start it with rtsp://, rtsps://, http:// or https://.",
        )
    host = host_of(address)
    name = f"the camera at {host}" if host else "the camera"
    with _connect(f"{scheme.lower()}://{rest}", name, options.ca_file) as container:
        chunks = _chunks(container, name, options.channel)
        if (first := next(chunks, None)) is None:
            raise AudioError(f"There are no samples in {name}.", "Turn its microphone on.")
        yield Source(name, at_rate(chain([first], chunks), first.rate), first.rate)


def _chunks(container: InputContainer, name: str, channel: int | None) -> Iterator[Chunk]:
    stream = audio_stream(container, name, "Turn its microphone on.")
    mixer, bad_since, cause = None, math.inf, "it closed the connection"
    try:
        for frame in frames_of(container, stream):
            if frame is not None:
                mixer = mixer or Mixer(name, frame.sample_rate, channel, live=True)
                bad_since = math.inf
                yield Chunk(mixer.push(samples_of(frame)), frame.sample_rate)
            elif time.monotonic() - (bad_since := min(bad_since, time.monotonic())) > STALL_SECONDS:
                cause = "its packets cannot be decoded"
                break
        else:
            # A file on a web server has a size, and an end.
            if (container.size or 0) > 0:
                return
    except av.FFmpegError as error:
        cause = "it does not answer" if isinstance(error, av.ExitError) else str(error.strerror)
    raise AudioError(f"There is no more audio from {name}: {cause}.", "Check the camera and the network.")


def _connect(address: str, name: str, ca_file: str | None) -> InputContainer:
    """On a thread of its own, since FFmpeg would keep Ctrl-C waiting."""
    opened: Future[InputContainer] = Future()

    def connect() -> None:
        try:
            options = _OPTIONS | _tls_options(address, ca_file)
            opened.set_result(open_container(address, options, (OPEN_SECONDS, STALL_SECONDS)))
        except Exception as error:
            opened.set_exception(error)

    threading.Thread(target=connect, daemon=True).start()
    try:
        return opened.result()
    except (av.FFmpegError, OSError, ValueError) as error:
        cause, hint = _explain(error)
    raise AudioError(f"Cannot open {name}: {cause}.", hint)


def _explain(error: Exception) -> tuple[str, str]:
    if isinstance(error, av.ExitError | TimeoutError):
        return f"it does not answer within {OPEN_SECONDS:g} s", "Check that it is on, and can be reached."
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate is not trusted ({error.verify_message.rstrip('.')})",
            "Save it with `openssl s_client -connect HOST:PORT </dev/null | openssl x509 -out camera.pem`, and give"
            " that file as `ca_file` or --ca-file. One that has expired must be renewed on the camera.",
        )
    if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
        return str(error.strerror), "Check its user and password. In them, write / ? and # as %2F, %3F and %23."
    return getattr(error, "strerror", None) or "its address cannot be read", "Check its address, and its audio."


def _tls_options(address: str, ca_file: str | None) -> dict[str, str]:
    """FFmpeg does the checking, but does not say why a certificate fails. So it is looked at here first."""
    if (scheme := address.partition(":")[0]) not in _TLS_PORTS:
        return {}
    parts, context = urlsplit(address), tls_context(ca_file)
    # Nothing is sent over this connection, so an old camera's ciphers do no harm.
    context.set_ciphers("DEFAULT:@SECLEVEL=0")
    context.check_hostname = False
    der, certificate = _certificate_at(parts.hostname or "", parts.port or _TLS_PORTS[scheme], context)
    if ca_file and "".join(ssl.DER_cert_to_PEM_cert(der).split()) in "".join(
        Path(ca_file).read_text("latin-1").split()
    ):
        # The user has named this very certificate, so the name that its maker put in it does not matter.
        names = [value for kind, value in certificate.get("subjectAltName", ()) if kind in ("DNS", "IP Address")]
        names += [value for part in certificate["subject"] for kind, value in part if kind == "commonName"]
        return {"ca_file": ca_file, "verifyhost": next(iter(names), "").replace("*", "any")}
    context.check_hostname = True
    _certificate_at(parts.hostname or "", parts.port or _TLS_PORTS[scheme], context)
    # FFmpeg looks for the system's certificates where the machine that built it had them.
    trusted = ca_file or ssl.get_default_verify_paths().cafile
    return {"ca_file": trusted} if trusted else {}


def _certificate_at(host: str, port: int, context: ssl.SSLContext) -> tuple[bytes, dict[str, Any]]:
    with (
        socket.create_connection((host, port), OPEN_SECONDS) as plain,
        context.wrap_socket(plain, server_hostname=host) as secured,
    ):
        return secured.getpeercert(True) or b"", secured.getpeercert() or {}
