"""Statistical estimators that transforms, imputation and anomaly detection share."""
