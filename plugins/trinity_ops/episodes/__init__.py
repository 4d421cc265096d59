"""The episode explorer's queries, which the pages and `trinity-ops episodes` share."""
