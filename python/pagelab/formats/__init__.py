"""Files of other tools: `perf`'s counts and recordings, Mosmodel's results, tables of samples."""
