"""The Python API: `streamxml.Classifier`, and the River estimators in `streamxml.api.river`."""
