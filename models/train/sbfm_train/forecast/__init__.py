"""The forecasting, estimation and planning tasks, which learn from fixed episodes."""
