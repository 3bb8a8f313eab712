"""The runner: it builds the box's parts, takes messages in and sends replies out."""
