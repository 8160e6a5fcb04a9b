"""What images and sounds share: labelled files, one way to fit them, and embeddings."""
