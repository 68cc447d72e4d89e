"""streamxml's models and metrics as River estimators."""

from streamxml.api.river.classifier import TopKClassifier
from streamxml.api.river.compressed import CompressedClassifier
from streamxml.api.river.metrics import PrecisionAtK, PSPrecisionAtK

__all__ = ["CompressedClassifier", "PSPrecisionAtK", "PrecisionAtK", "TopKClassifier"]
