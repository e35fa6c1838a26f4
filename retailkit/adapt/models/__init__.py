"""Networks, their weights, and trained runs as classifiers."""
