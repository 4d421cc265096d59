"""Many published runs: their index, the baseline, the verdict against it, comparisons and retention."""
