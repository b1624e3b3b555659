"""The nouns that the whole of jaxwatch shares: recipes, locks, results and culprits."""
