"""streamxml's models as a scikit-learn estimator. It needs the `sklearn` extra."""

from streamxml.api.sklearn.classifier import TopKClassifier

__all__ = ["TopKClassifier"]
