"""Multi-label prediction by compressed sensing (Hsu, Kakade, Langford and Zhang 2009).

A set of k labels out of L is a sparse vector, so O(k log L) random measurements determine it.
`codes` takes the measurements, `learner` regresses onto them, and `decoders` recover the labels.
"""
