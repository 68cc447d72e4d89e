"""The Python API: `streamxml.Classifier`, and estimators for River and scikit-learn."""
