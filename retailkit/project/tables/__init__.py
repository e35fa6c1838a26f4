"""Product tables: `products.csv`, and what shops export. A shop system with rules of its own has a file here."""
