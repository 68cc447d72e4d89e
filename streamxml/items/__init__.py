"""Items and feedback that wait for each other: the recent ones in memory, the rest on disk."""
