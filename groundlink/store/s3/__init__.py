"""A store in an S3 bucket. Nothing imports this package until such a store is opened."""
