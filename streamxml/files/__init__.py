"""One module for each file format. Each yields batches of rows."""

import msgspec

from streamxml.events.record import Parsed

Row = tuple[int, bytes, Parsed | None]
"""The line that a record starts on, its bytes, and its fields unless the bytes are JSON."""
Rows = list[Row]
"""Their lines always rise."""

BATCH_RECORDS = 2000

as_bytes = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode
"""What stands for a row of a binary format in a checksum or a dead letter."""
