"""A model: features, labels, learners and a head that turns their signals into a ranking."""
