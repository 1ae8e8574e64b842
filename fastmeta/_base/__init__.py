"""What every public call needs: argument checks, errors, a memory guard and tables."""
