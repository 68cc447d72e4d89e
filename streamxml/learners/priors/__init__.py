"""Evidence from the labels themselves: their counts, companions and names."""
