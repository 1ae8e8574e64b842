"""Does it know when it is wrong? Coverage, convergence and warnings."""
