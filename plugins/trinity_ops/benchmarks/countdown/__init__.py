"""Countdown: reach a target from some numbers, each used once, with + - * / and brackets."""
