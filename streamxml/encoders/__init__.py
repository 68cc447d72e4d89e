"""Pretrained models that turn text into vectors. Only `load_encoder` needs the `encoders` extra."""
