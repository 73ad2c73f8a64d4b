# Every file in models/ is composed under models.<file name>; `classifiers` picks from them.
defaults:
  - split: holdout
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none
  - _self_

dataset: null # CSV, TSV, Parquet, Excel or JSON Lines
target: null # null: a conventionally named column, else the last one
positive: null # null: 1, true or yes, else the rarer of two classes
id_column: null # null: a column that is plainly an identifier, else the row's position
drop: [] # columns that are not to be features
keep: [] # columns that are to be features, though they look like identifiers or like the target
na_is_class: null # whether the label NA is a class; null: refuse where that is unclear
weight_column: null # sample weights, for fits and metrics; null: a column named sample_weight
count_column: null # how many times each row occurs
group_column: null # rows that share it stay on one side; null: a repeated identifier; none: no groups
encoding: null # of a text file, as for pandas
sheet: null # of a workbook, by name or by position from 0; null: the largest

classifiers: [dt, lr, rf, svm, nb]
subsets: null # N: one job for every N of the classifiers; all: for every two or more
models: {}
seed: 0 # for the models; the split has its own

compare: true # false only trains
budget: null # alerts allowed in the verdict, a count or a share; null: one per positive
by: [] # columns whose segments the report scores
show: [] # columns whose cells may enter the report, and so the store
objective: null # what a job returns to an optimising sweeper, measured on validation rows

hydra:
  output_subdir: null # the store keeps each run's config
  sweep:
    subdir: .
