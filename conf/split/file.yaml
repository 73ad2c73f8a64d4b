# Test on a second file with the same columns
kind: file
path: null
keep_copies: false # true: train on duplicates of test rows too
seed: 0 # only for an objective's validation rows
