"""Error and fit time of the default estimators beside RealMLP-TD and CatBoost."""
