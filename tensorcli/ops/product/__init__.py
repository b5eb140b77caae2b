"""Matrix products, and all else that is a sum of products."""
