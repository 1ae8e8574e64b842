"""From data sets to a few numbers: fixed or learned, and the rule that weighs them."""
