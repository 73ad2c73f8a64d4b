# Rows that share `column` (a patient, a customer) stay on one side
kind: group
column: null
test_size: 0.25
keep_copies: false # true: train on duplicates of test rows too
seed: 0
