"""What signatures match. Here are the facts that hold whatever the runtime."""
