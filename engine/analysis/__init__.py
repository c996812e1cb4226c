"""From records to a paper's tables and figures."""
