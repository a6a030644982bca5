"""Measurements on real servers. Each checks its data afterwards. See docs/performance.md."""
