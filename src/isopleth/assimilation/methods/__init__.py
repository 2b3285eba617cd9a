"""Ways to analyse a tile of the grid, and what is done round each of them."""
