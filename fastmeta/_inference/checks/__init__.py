"""What may be wrong with a result: convergence, misfit, identifiability and a lack of noise."""
