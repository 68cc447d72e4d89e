"""Where to listen, and who may ask for predictions."""

import ipaddress

import msgspec

from streamxml.errors import SettingsError

DEFAULT_ADDRESS = "127.0.0.1:9464"
MAX_BODY_BYTES = 4 * 2**20
MAX_BATCH = 1000


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class HttpSettings(msgspec.Struct, frozen=True):
    host: str
    port: int
    """0 takes any free port."""
    token: str | None = None
    movable: bool = False
    """Whether another port will do when this one is taken."""

    @classmethod
    def parse(cls, address: str | None, token: str | None = None) -> "HttpSettings":
        """Read `HOST:PORT`. Without a host it is loopback."""
        host, _, port = (address or DEFAULT_ADDRESS).rpartition(":")
        if not (port.isdecimal() and len(port) <= 5 and int(port) < 2**16):
            raise SettingsError(f"--metrics-addr must be HOST:PORT or off, not {address!r}")
        if token is not None and not (token and token.isascii() and token.isprintable()):
            raise SettingsError("the token must be one line of ASCII, and not empty")
        return cls(host.strip("[]") or "127.0.0.1", int(port), token, movable=address is None)

    def __repr__(self) -> str:
        return f"HttpSettings(host={self.host!r}, port={self.port})"
