"""Unwinding, symbols, and the values that frames hold."""
