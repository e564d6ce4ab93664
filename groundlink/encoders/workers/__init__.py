"""What runs a batch function: this machine's threads and cards, or the actors of a Ray cluster."""
