"""What the login node and a collector that it has sent must agree on."""
