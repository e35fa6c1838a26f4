"""What every stage keeps on disk: safe writes, locks, records, caches, fingerprints and provenance. Internal."""
