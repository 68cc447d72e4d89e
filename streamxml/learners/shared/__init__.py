"""Parts that several learners are built from."""
