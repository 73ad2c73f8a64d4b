# Stratified, with duplicates of a row kept on one side
kind: holdout
test_size: 0.25
seed: 0
