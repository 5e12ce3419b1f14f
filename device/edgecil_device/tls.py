"""Which certificates to trust, for a broker, a camera, a webhook or a device."""

import ssl

from edgecil_core.errors import EdgecilError


def tls_context(ca_file: str | None) -> ssl.SSLContext:
    """Trusts the certificates in `ca_file`, or else the system's."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise EdgecilError(f"Cannot read {ca_file}: {error.strerror}.", "Give a certificate in PEM form.") from error
    if ca_file:
        # From 3.13 on, Python also wants the extensions of a public authority, which a home-made one lacks.
        # The signatures, the dates and the name are still checked.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def describe_failure(error: object) -> str:
    """Why a connection failed, without a full stop."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"certificate verify failed: {error.verify_message.rstrip('.')}."
            " If it is your own, give the certificate that signed it as `ca_file` or --ca-file"
        )
    return str(getattr(error, "strerror", None) or error)
