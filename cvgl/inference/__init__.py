"""From images to vectors to scores, for any `Embedder`: embed, search and re-rank."""
