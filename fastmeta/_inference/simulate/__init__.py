"""Calling the user's code, and the bank that keeps what it gave."""
