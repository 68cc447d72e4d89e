"""Events to sparse vectors: words, stable hashing and running IDF."""
