"""Draw rows by chance, or in a chosen mixture of their classes."""
