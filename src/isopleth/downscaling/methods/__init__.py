"""The ways in which a downscaler can learn. Each is a `Method` that reads `Tiles`."""
