"""Keeps what may be secret out of messages. An address can hold a password in any part but its host."""

import re

_SCHEME = r"[a-z][a-z0-9+.-]+"
# A scheme and its slash, a password before a host, or a query: however they are mistyped.
_SIGN_OF_ADDRESS = re.compile(rf"\b{_SCHEME}:/|:[^\s/\\]\S*@|\S[?&]\w+=", re.IGNORECASE)
# An @ after the host may be the end of a password with a slash in it. The host is then unknown.
_PLAIN_ADDRESS = re.compile(
    rf"(?:{_SCHEME}://)?(?:[^/?#]*@)?(?P<host>(?:[\w.-]+|\[[\da-f:.]+\])(?::\d{{1,5}})?)(?:[/?#][^@]*)?", re.IGNORECASE
)
_WORD = re.compile(r"(?P<opening>['\"(]*)(?P<word>\S+?)(?P<closing>['\"),.:]*)(?!\S)")
HIDDEN = "[address]"


def looks_like_address(text: str) -> bool:
    return bool(_SIGN_OF_ADDRESS.search(text))


def host_of(address: str) -> str | None:
    """The host and port, or None where they cannot be told from a password."""
    match = _PLAIN_ADDRESS.fullmatch(address.strip())
    return match["host"] if match else None


def without_addresses(text: str) -> str:
    if not looks_like_address(text):
        return text
    return _WORD.sub(lambda x: x["opening"] + HIDDEN + x["closing"] if looks_like_address(x["word"]) else x[0], text)
