"""Where to spend huge pages: the gain curve, the hot memory, deployment, and shared budgets."""
