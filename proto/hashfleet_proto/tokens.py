"""The token format: `hf1.ID.SECRET.CA`, where CA is the fleet's CA certificate in unpadded base64url."""

import base64
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

_TOKEN = re.compile(r"hf1\.([0-9a-f]{16})\.([0-9a-f]{64})\.([\w-]+)", re.ASCII)
_MAX_FILE_BYTES = 16384
# Quotes and backticks come with a token that is pasted from a shell or a chat.
_PASTED_AROUND = "\"'`"


class TokenError(ValueError):
    """A token cannot be read. The message never includes any part of the token."""


@dataclass(frozen=True, slots=True)
class Token:
    id: str
    secret: str = field(repr=False)
    ca_der: bytes = field(repr=False)

    @property
    def credential(self) -> str:
        """Return the id and the secret, which are the only parts that are sent to a coordinator."""
        return f"{self.id}.{self.secret}"

    @property
    def ca_pem(self) -> bytes:
        return ssl.DER_cert_to_PEM_cert(self.ca_der).encode()

    def encode(self) -> str:
        return f"hf1.{self.credential}.{base64.urlsafe_b64encode(self.ca_der).decode().rstrip('=')}"

    @classmethod
    def decode(cls, text: str) -> Self:
        # Remove all white space, since terminals and e-mail wrap a line this long.
        text = "".join(text.split()).strip(_PASTED_AROUND)
        if not text:
            raise TokenError("it is empty; copy the whole file again")
        if re.match(r"hf(?!1\.)\d+\.", text):
            raise TokenError("it was made by a newer Hashfleet; upgrade this one")
        if not (match := _TOKEN.fullmatch(text)):
            raise TokenError(
                'it is not a Hashfleet token, which starts with "hf1."; copy the whole file again'
            )
        try:
            ca_der = base64.urlsafe_b64decode(match[3] + "==")
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=ca_der)
        except (ValueError, ssl.SSLError):
            raise TokenError("it is cut short or damaged; copy the whole file again") from None
        return cls(match[1], match[2], ca_der)


def holds_token(text: str) -> bool:
    """Tell whether a token was pasted into text that an error would otherwise repeat."""
    return re.search(r"hf\d+\.[0-9a-f]{16}\.", text) is not None


def ascii_text(content: bytes) -> str:
    """Return the printable ASCII characters in a file that should hold no others.

    The result is the same for UTF-8 and for the UTF-16 of Notepad and PowerShell. Byte order marks and the
    invisible characters that come with pasted text are dropped.
    """
    return re.sub(rb"[^ -~\n]", b"", content).decode()


def read_token(path: Path) -> Token:
    try:
        with path.open("rb") as file:
            return Token.decode(ascii_text(file.read(_MAX_FILE_BYTES)))
    except OSError as error:
        if holds_token(str(path)):
            raise TokenError("a token was given in place of a file; save it in one, and name that") from None
        raise TokenError(
            f"cannot read the token file {path}: {error.strerror}; the coordinator's state folder has tokens"
        ) from None
    except TokenError as error:
        raise TokenError(f"cannot use the token in {path}: {error}") from None
