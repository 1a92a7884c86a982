"""Loading signatures, and matching them against facts."""
