"""The completion pipeline: from a scan to its completion, in the scan's coordinates."""
