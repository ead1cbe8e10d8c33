"""The five papers' main experiments, at a size for two cores. docs/reproduction.md reads them."""
