"""Storage of replicates, predictions and studies as Parquet files."""
