"""`python -m benchmarks [CASE...]` measures the cases and writes `reports/bench.csv`."""

import sys

from benchmarks import (
    app,
    commands,
    features,
    gpu,
    refit,
    scale,
    serving,
    spread,
    steps,
    student,
    studies,
)
from benchmarks.timing import Case
from ida.console import as_command
from ida.data.spreadsheet import write_csv
from ida.errors import SettingsError, unknown_name
from ida.workspace import Workspace

CASES = {
    "adapt": commands.adapt,
    "features": features.features,
    "predict": commands.predict,
    "readapt": commands.readapt,
    "refit": refit.refit,
    "dann-step": steps.dann_step,
    "ida-step": steps.ida_step,
    "seeds": studies.seeds,
    "finetune-step": steps.finetune_step,
    "overhead": studies.overhead,
    "million": scale.million,
    "files": scale.files,
    "bucket": spread.bucket,
    "workers": spread.workers,
    "pair": student.pair,
    "app": app.app,
    "serve": serving.serve,
    "gpu": gpu.gpu,
}
_ON_REQUEST = ("million", "files", "bucket", "workers", "pair")

if __name__ == "__main__":
    with as_command():
        for name in set(sys.argv[1:]) - CASES.keys():
            raise SettingsError(unknown_name("case", name, CASES))
        measured: list[Case] = []
        print(*Case._fields, sep=",")
        for name in sys.argv[1:] or [name for name in CASES if name not in _ON_REQUEST]:
            for case in CASES[name]():
                print(*case, sep=",", flush=True)
                measured.append(case)
            write_csv(Workspace().root / "reports" / "bench.csv", Case._fields, measured)
