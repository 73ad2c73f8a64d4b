# XGBoost; needs the extra `boosting`
_target_: xgboost.XGBClassifier
