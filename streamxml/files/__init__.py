"""One reader for each file format. Each yields batches of numbered JSON records."""

Batch = list[tuple[int, bytes]]
"""Records with the lines that they start on, which always rise."""

BATCH_RECORDS = 1000
