"""What to do about each of Kafka's errors, whichever client reports it.

The codes are those of Kafka's protocol, which both clients pass on.
"""

from streamxml.transport.base import BrokerError, Interrupted

PERMANENT = {10, 17, 29, 30, 31, 33, 35, 38, 44, 53, 65, 87}
"""A record that is too large or invalid, a missing right, a request that cannot be granted."""


class LoginRefused(BrokerError):
    def __init__(self) -> None:
        super().__init__("the broker refused the login: check the SASL user, password or token")


def classify(code: int | None, detail: str) -> BrokerError:
    """Return the error to raise for a protocol code, or None for a client's own error."""
    if code in PERMANENT:
        return BrokerError(f"Kafka refused a request: {detail}")
    return Interrupted(detail)
