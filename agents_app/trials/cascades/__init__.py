"""Finds the cheapest backend or cascade that is as good as the full model, from the answers of one trial."""
