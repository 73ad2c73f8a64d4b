# The paper's plain random split: duplicates of a row can land on both sides
kind: random
test_size: 0.25
seed: 0
