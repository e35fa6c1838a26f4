"""The steps of synthesis. To add one, write a `BuiltInStep` in a module here, and give it a line in `Recipe`."""
