"""Collectives and messages between ranks, for every call in the table of meanings."""
