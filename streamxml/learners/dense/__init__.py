"""Sources that read an event's dense vector, such as a pretrained encoder gives."""
