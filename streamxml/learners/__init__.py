"""The methods. `base.Learner` is their contract, and `registry` lists them."""
