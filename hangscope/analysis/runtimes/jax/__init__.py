"""JAX on several processes."""
