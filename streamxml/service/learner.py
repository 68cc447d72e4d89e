"""The former name of `learning_loop`, until its callers have moved."""

from streamxml.service.learning import learning_loop as Learner  # noqa: F401
