"""Write a review so that its topic will take it."""

import msgspec
from msgspec.structs import replace

from streamxml.events.predictions import Review


def encode_review(review: Review, limit: int | None) -> bytes:
    """Return its JSON. To fit in `limit` bytes it loses the end of its text, or its features."""
    value = msgspec.json.encode(review)
    if limit is None or len(value) <= limit:
        return value
    if len(msgspec.json.encode(replace(review, text=None))) > limit:
        review = replace(review, features=None)
    while len(value := msgspec.json.encode(review)) > limit and review.text:
        review = replace(review, text=review.text[: len(review.text) * limit // len(value)])
    return value
