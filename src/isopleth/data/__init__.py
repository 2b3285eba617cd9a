"""From files to stores, and from stores to samples."""
