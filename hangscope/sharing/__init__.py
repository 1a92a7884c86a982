"""Making a bundle safe to post."""
