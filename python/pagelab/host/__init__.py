"""The machine: CPU presets, huge pages, and what identifies it."""
