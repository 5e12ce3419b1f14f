"""What the service's page and the review's have in common."""
