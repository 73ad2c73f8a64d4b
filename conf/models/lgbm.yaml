# LightGBM; needs the extra `boosting`
_target_: lightgbm.LGBMClassifier
verbose: -1
n_jobs: 0 # OpenMP's thread count, which joblib and Ray limit in their workers
# The same trees with any number of threads.
deterministic: true
force_col_wise: true
