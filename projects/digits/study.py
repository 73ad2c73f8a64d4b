"""Ten classes: which digits does only one classifier predict correctly?"""

import subprocess
import sys

from sklearn.datasets import load_digits

import mars_mlflow as mars

EXPERIMENT = "digits"


def main() -> None:
    load_digits(as_frame=True).frame.to_csv("digits.csv", index=False)
    command = [sys.executable, "-m", "mars_mlflow", "train", "--experiment", EXPERIMENT]
    overrides = ["dataset=digits.csv", "classifiers=dt,knn,lr,nb", "split=cv", "compare=false"]
    if status := subprocess.call([*command, *overrides], stdout=subprocess.DEVNULL):
        sys.exit(status)

    result = mars.compare_runs(EXPERIMENT)[0]
    print(f"{result.found:,} of {result.instances:,} digits have a correct prediction.\n")
    columns = ["accuracy", "shinethrough_count", "occlusion_count", "roc_auc", "roc_auc_macro"]
    print(result.summary[columns].sort_index().round(3).to_string())
    for title, metric in [("ShineThrough counts", "shinethrough_count"), ("ROC AUC", "roc_auc")]:
        by_digit = result.per_class.pivot(index="classifier", columns="class", values=metric)
        print(f"\n{title} by digit\n{by_digit.round(3).to_string()}")


if __name__ == "__main__":
    main()
