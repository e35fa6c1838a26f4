"""Programs that make the files in assets/. They are not shipped."""
