"""How much a bot resembles its person, and the report that ends a training."""
