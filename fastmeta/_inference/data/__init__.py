"""What data sets, their summaries and finished simulations look like."""
