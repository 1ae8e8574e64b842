"""Long statistical checks and speed ratios, in a package for each question.

``report`` and ``tasks`` serve them all. Results lie in ``results/`` under the module's own name,
and ``tables`` and ``plot`` carry them into docs/performance.md.
"""
