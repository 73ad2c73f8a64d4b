# Test on the latest rows by `column`
kind: time
column: null
test_size: 0.25
keep_copies: false # true: train on duplicates of test rows too
