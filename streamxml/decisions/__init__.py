"""From a model's ranking to what is published."""
