"""`Signal` and `Graph`, and the datasets that extract windows from them."""
