"""What a round of `fit` learns from: the candidates, and the one rule that weighs them."""
