"""How long does a whole call take, beside rivals? ``bench.speed`` times the kernels."""
