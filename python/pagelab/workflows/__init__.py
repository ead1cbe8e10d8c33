"""What the commands do. Only here are the lower layers joined."""
