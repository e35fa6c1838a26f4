"""Run in the peers' environment: prints the files that cleanlab or CleanVision flags, with their default settings.

Blur and darkness are not asked for, since they are no faults here. Of each set of duplicates, one is left unflagged.
"""

import json
import sys
from pathlib import Path

import numpy as np
from cleanlab import Datalab
from cleanvision import Imagelab

if __name__ == "__main__":
    root, given = Path(sys.argv[1]), np.load(sys.argv[2])
    files = given["files"].tolist()
    lab = Datalab({"label": [file.partition("/")[0] for file in files]}, label_name="label")
    kinds = {"label": {}, "outlier": {}, "near_duplicate": {}}
    lab.find_issues(features=given["features"].astype(np.float32), issue_types=kinds)
    issues = lab.get_issues()
    flagged = set(np.array(files)[issues["is_label_issue"] | issues["is_outlier_issue"]].tolist())
    twins = lab.get_issues("near_duplicate")["near_duplicate_sets"]
    sets = [[files[at] for at in (index, *others)] for index, others in enumerate(twins) if len(others)]

    images = Imagelab(filepaths=[str(root / file) for file in files])
    kinds = ("low_information", "odd_size", "exact_duplicates", "near_duplicates")
    images.find_issues({kind: {} for kind in kinds})
    junk = images.issues["is_low_information_issue"] | images.issues["is_odd_size_issue"]
    flagged |= {Path(path).relative_to(root).as_posix() for path in images.issues.index[junk]}
    for kind in kinds[2:]:
        sets += [[Path(path).relative_to(root).as_posix() for path in paths] for paths in images.info[kind]["sets"]]
    print("\n" + json.dumps(sorted(flagged | {file for each in sets for file in sorted(each)[1:]})))
