"""Judge a reply against a reference answer. Nothing that a model writes is ever executed."""
