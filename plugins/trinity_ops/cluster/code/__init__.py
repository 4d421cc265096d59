"""Run other versions of some packages on a live cluster, whose own packages supply all the rest."""
