"""Tables of samples, as pagelab, other tools and spreadsheets save them."""
