"""Many studies and simulations from one file: their jobs, and what runs them."""
