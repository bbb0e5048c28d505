"""The hooks, the registry, and the interfaces that plugins implement."""
