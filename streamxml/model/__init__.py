"""A model: features, labels, learners and a blender that turns their signals into a ranking."""
