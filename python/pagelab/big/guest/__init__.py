"""An unmodified Linux guest under QEMU."""
