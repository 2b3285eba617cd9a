"""Each type of observation: how it is read, checked and compared with a background."""
