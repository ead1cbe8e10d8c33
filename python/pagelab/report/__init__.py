"""The page, tables and charts that the features share."""
