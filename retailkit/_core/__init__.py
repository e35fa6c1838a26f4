"""What every stage builds on: safe writes, stored records, fingerprints, caches and parallel work."""
