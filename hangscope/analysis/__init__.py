"""From a capture to a diagnosis. Nothing here touches a job or a node."""
