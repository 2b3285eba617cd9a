"""The method that learns each place's distribution, with weights that all places share."""
