"""What capture, detection and prediction share about footage: reading it, its time, tracks and votes."""
