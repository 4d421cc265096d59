"""What people read: HTML pages and terminal text. Pages load nothing from other hosts."""
