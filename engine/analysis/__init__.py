"""From records to a paper's tables and figures. statsmodels loads on first use."""
