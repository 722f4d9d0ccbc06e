"""Array functions without parameters: the only code that differs between back ends."""
