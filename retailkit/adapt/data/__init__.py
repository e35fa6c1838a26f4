"""The images that a method learns from, and their batches and views."""
