"""Events to sparse vectors: words, their spelling and weight, stable hashing and running IDF."""
