# Stratified cross-validation: every row gets an out-of-fold prediction
kind: cv
folds: 5
column: null # optional: rows that share this column stay in one fold
keep_copies: false # true: train on duplicates of test rows too
seed: 0
