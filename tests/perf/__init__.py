"""Speed comparisons. Run each as `python -m tests.perf.<name>` on an idle machine. They are not tests."""
