"""The flows, against one real set of services. The last test stops them."""

import csv
import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
import requests
from urllib3 import Retry

from ida.data.domain import Domain
from ida.studies import stages
from ida.studies.plan import plan_study
from ida.studies.workers import pending
from ida.tracking.store import client
from ida.workspace import Workspace
from tests.projects import animals, eventually, fill_in

pytestmark = pytest.mark.xdist_group("services")

CHECKOUT = Path(__file__).resolve().parents[2]
PARAMS = """
study: bars
overrides: {workers: 1}
studies:
  bars:
    domains: {studio: studio, phone: phone, night: night}
    settings:
      {backbone: small-cnn, steps: 20, batch_size: 8, checkpoint_seconds: 0, plugins: [probes.py]}
    experiments:
      - {tasks: [studio->phone], methods: [source, dann], seeds: [0], bound: [studio->phone]}
      - {name: generalization, tasks: [studio->phone], methods: [dann], seeds: [0]}
"""
PROBES = '''
import os
import time
from pathlib import Path

from ida.methods.source import SourceOnly


class Pausing(SourceOnly):
    """Notes each step, and waits halfway for as long as the file `pause` is there."""

    name = "pausing"

    def before_step(self, data, progress):
        while progress == 0.5 and Path("pause").exists():
            Path(f"paused-{os.getpid()}").touch()
            time.sleep(0.1)
        with open("steps", "a") as steps:
            steps.write(f"{progress}\\n")


class Flaky(SourceOnly):
    name = "flaky"

    def prepare(self, data):
        if not Path("tried").exists():
            Path("tried").touch()
            raise ConnectionError("the network blinked")


class Broken(SourceOnly):
    name = "broken"

    def prepare(self, data):
        raise ValueError("a bug")
'''
INTERRUPTED = {"methods": ["source", "pausing"], "seeds": [1, 2]}
# Once for each seed. As a candidate, `pausing` loses its tie with `source`.
EACH_STEP_TWICE = sorted([step / 20 for step in range(20)] * 2)


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [held.getsockname()[1] for held in sockets]
    for held in sockets:
        held.close()
    return ports


def environment(**variables):
    ours = {k: v for k, v in os.environ.items() if not k.startswith(("PREFECT", "MLFLOW", "IDA"))}
    return {**ours, "OMP_NUM_THREADS": "1", **variables}


@contextmanager
def started(folder, log, *arguments, **variables):
    """A Python module in a process group of its own, of which nothing is left afterwards."""
    with (folder / log).open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", *map(str, arguments)],
            cwd=folder,
            env=environment(PYTHONPATH=str(CHECKOUT), **variables),
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def lives(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def listening(processes):
    """The addresses that they listen on. One that ends meanwhile has none."""
    addresses = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            sockets = process.net_connections()
            addresses |= {held.laddr for held in sockets if held.status == psutil.CONN_LISTEN}
    return addresses


def paused(folder):
    return [int(path.name.partition("-")[2]) for path in folder.glob("paused-*")]


def steps_taken(folder):
    return sorted(map(float, (folder / "steps").read_text().split()))


def trained(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("data/runs/*/record.json")}


def runs_in(store, study="bars"):
    return store.search_runs([store.get_experiment_by_name(study).experiment_id])


@pytest.fixture(scope="module")
def new_project(tmp_path_factory, draw_domain):
    template = tmp_path_factory.mktemp("template")
    for seed, (name, brightness) in enumerate({"studio": 255, "phone": 180, "night": 120}.items()):
        draw_domain(template / name, seed, count=15, brightness=brightness)
    (template / "params.yaml").write_text(PARAMS)
    (template / "probes.py").write_text(PROBES)

    def copy():
        return shutil.copytree(template, tmp_path_factory.mktemp("flows") / "my project")

    return copy


@pytest.fixture(scope="module")
def up(new_project):
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import PREFECT_API_URL, PREFECT_HOME, temporary_settings

    root, (prefect, mlflow) = new_project(), free_ports(2)
    ports = {"PREFECT_PORT": str(prefect), "MLFLOW_PORT": str(mlflow)}
    api = f"http://127.0.0.1:{prefect}/api"

    # The server answers 503 while its SQLite file is locked, and Prefect's own client asks again.
    # It also drops that connection, unannounced, so no request may count on an earlier one's.
    session = requests.Session()
    session.headers["Connection"] = "close"
    again = Retry(8, status_forcelist=[503], allowed_methods=None, backoff_factor=0.2, read=0)
    session.mount("http://", requests.adapters.HTTPAdapter(max_retries=again))

    def post(path, **body):
        response = session.post(f"{api}/{path}", json=body, timeout=120)
        response.raise_for_status()
        return response.json()

    def flow_run(run_id):
        return post("flow_runs/filter", flow_runs={"id": {"any_": [run_id]}})[0]

    def launch(name, /, **parameters):
        deployment = session.get(f"{api}/deployments/name/ida/{name}", timeout=120).json()
        return post(f"deployments/{deployment['id']}/create_flow_run", parameters=parameters)["id"]

    def ending(run_id):
        ended = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
        return eventually(lambda: (state := flow_run(run_id)["state"])["type"] in ended and state)

    def tasks(run_id):
        return post("task_runs/filter", flow_runs={"id": {"any_": [str(run_id)]}})

    def table(run_id, key):
        about = {"flow_run_id": {"any_": [str(run_id)]}, "key": {"any_": [key]}}
        return json.loads(post("artifacts/filter", artifacts=about)[0]["data"])

    def logs(run_id):
        lines = post("logs/filter", logs={"flow_run_id": {"any_": [run_id]}})
        return "\n".join(line["message"] for line in lines)

    def drain():
        APILogWorker.drain_all()
        EventsWorker.drain_all()

    with (
        started(root, "up.log", "pipelines.services", **ports) as process,
        temporary_settings({PREFECT_API_URL: api, PREFECT_HOME: root / ".prefect"}),
    ):
        eventually(lambda: process.poll() is not None or "Ready" in (root / "up.log").read_text())
        assert process.poll() is None, (root / "up.log").read_text()
        yield SimpleNamespace(
            root=root,
            process=process,
            ports=ports,
            prefect=api.removesuffix("/api"),
            mlflow=f"http://127.0.0.1:{mlflow}",
            **{f.__name__: f for f in (post, logs, flow_run, launch, ending, tasks, table, drain)},
        )
        drain()


@pytest.fixture(scope="module")
def unbroken(new_project):
    """The results of the study that other tests interrupt, made as DVC makes them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root := new_project())
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        stages.train(plan := plan_study(overrides=INTERRUPTED))
        stages.analyse(plan)
    return (root / "reports/bars/results.csv").read_text()


def test_train_runs_as_typed_and_leaves_a_candidate(up, monkeypatch):
    monkeypatch.chdir(up.root)
    stages.train(plan_study(overrides={"methods": ["source"], "experiments": ["one-to-one"]}))
    by_dvc = trained(up.root)

    typed = [Path(sys.executable).with_name("prefect"), "deployment", "run", "ida/train", "--watch"]
    home = environment(PREFECT_HOME=str(up.root / "home"), DO_NOT_TRACK="1")
    done = subprocess.run(typed, env=home, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr

    assert by_dvc.items() < trained(up.root).items()
    assert len(trained(up.root)) == 3  # source, dann, and the better of them with a holdout
    assert not pending(plan_study().runs, analyses=False)
    store = client(Workspace())
    runs = {run.info.run_id: run for run in runs_in(store)}
    version = store.get_model_version_by_alias("studio-to-phone", "candidate")
    assert runs[version.run_id].data.params["holdout"] == "0.1"
    assert {run.info.status for run in runs.values()} == {"FINISHED"}

    (flow_run_id,) = {run.data.tags["prefect.flow_run_id"] for run in runs.values()}
    assert runs[version.run_id].data.tags["prefect.url"].startswith(up.prefect)
    lines = up.table(flow_run_id, "train-results")
    assert [line["method"] for line in lines] == ["source", "dann", "dann"]
    for line in lines:
        assert line["mlflow"].startswith(up.mlflow)
        metrics = runs[line["mlflow"].rpartition("/")[2]].data.metrics
        assert line["target_accuracy"] == pytest.approx(metrics["target_accuracy"], abs=1e-3)
    names = {f"one-to-one studio->phone {method} seed 0" for method in ("source", "dann")}
    eventually(lambda: names < {task["name"] for task in up.tasks(flow_run_id)})
    links = up.post("artifacts/filter", artifacts={"type": {"any_": ["markdown"]}})
    assert "mlflow-one-to-one-studio-phone-dann-seed-0" in {link["key"] for link in links}
    shown = requests.get(f"{up.mlflow}/api/2.0/mlflow/runs/get?run_id={version.run_id}")
    assert shown.json()["run"]["info"]["status"] == "FINISHED"


def test_refresh_promotes_without_a_measure_only_when_told_to(
    up, write_features, tmp_path, monkeypatch
):
    import ida
    from ida.tracking.promotion import decisions, promote
    from pipelines.flows import refresh

    def refreshed(name, images, **options):
        state = refresh(name, images, **options, return_state=True)
        assert state.is_completed(), state.message
        aliases = client(Workspace()).get_registered_model("shop").aliases
        return {alias: int(number) for alias, number in aliases.items()}

    monkeypatch.chdir(tmp_path)
    for seed, (name, offset) in enumerate({"lab": 0, "field": 0.5, "moved": -1}.items()):
        rows = np.load(write_features(tmp_path / f"{name}.npz", seed, [30] * 3, offset))["features"]
        np.savez(f"new-{name}.npz", features=rows)
    ida.adapt("lab.npz", "new-field.npz", "project", register=True, name="shop")
    promote("shop", Workspace(), unmeasured=True)
    assert refreshed("shop", "new-moved.npz") == {"champion": 1, "candidate": 2}
    assert refreshed("shop", "new-moved.npz", unmeasured=True) == {"champion": 2}
    assert (last := decisions("shop", Workspace())[-1]).outcome == "promoted" and last.unmeasured
    assert refreshed("project", "new-moved.npz") == {"champion": 2, "candidate": 3}


def test_refresh_fails_on_a_refuted_proof_and_names_a_champion_that_is_behind(
    up, tmp_path, monkeypatch
):
    import ida
    from pipelines.flows import refresh

    monkeypatch.chdir(tmp_path)
    animals("src", 160, 0, labelled=True)
    truth = animals("tgt", 900, 1) | animals("bad", 100, 2, misleading=0.5)
    animals("next", 100, 3)
    ida.adapt("src.npz", "tgt.npz", "p")
    fill_in(ida.label("p", 120, check=True).table, truth.get)
    assert ida.certify("p", 5).proven
    ida.adapt("p", register=True, name="zoo")
    assert ida.promote("zoo").outcome == "promoted"
    state = refresh("p", "bad.npz", return_state=True)
    assert state.is_completed() and "is behind" not in state.message
    fill_in(ida.label("p", check=True).table, truth.get)
    state = refresh("p", "next.npz", return_state=True)
    assert state.is_failed() and "'bad' refute the proof" in state.message
    assert "The champion of 'zoo', version 1, is behind the project" in state.message


def test_the_deployment_predict_writes_what_the_command_does(up, monkeypatch):
    import ida

    monkeypatch.chdir(up.root)
    animals("src", 160, 0, labelled=True)
    truth = animals("tgt", 40, 1)
    ida.adapt("src.npz", "tgt.npz", "zoo")
    state = up.ending(up.launch("predict", model="zoo", images="tgt.npz", out="rows.parquet"))
    assert (state["type"], state["message"]) == ("COMPLETED", "Wrote 40 rows to rows.parquet.")
    rows = pd.read_parquet("rows.parquet")
    assert dict(zip(rows.path, rows.label, strict=True)) == truth


def test_the_other_flows_complete(up, monkeypatch):
    from pipelines import flows

    monkeypatch.chdir(up.root)
    expected = {
        "evaluate": "calibration_error",
        "analyse": "joint_error",
        "generalize": "unseen_accuracy",
        "study": "a_distance",
    }
    for name, metric in expected.items():
        assert (state := getattr(flows, name)(return_state=True)).is_completed(), state.message
        assert metric in up.table(state.state_details.flow_run_id, f"{name}-results")[0]
    with (up.root / "reports/bars/results.csv").open() as file:
        assert {row["metric"] for row in csv.DictReader(file)} > set(expected.values())
    assert (up.root / "reports/bars/report.html").exists()
    assert len(client(Workspace(up.root)).search_model_versions("name = 'studio-to-phone'")) == 1


def test_every_field_of_every_form_has_its_help(up):
    for deployment in (deployments := up.post("deployments/filter")):
        fields = deployment["parameter_openapi_schema"]["properties"]
        assert all(field.get("description") for field in fields.values()), deployment["name"]
        assert "Args" not in deployment["description"]
    assert len(deployments) == 7


def test_a_mistake_shows_as_one_message(up):
    for wrong in ({"seeds": [-1]}, {"device": "gpu"}, {"workers": 0}):
        with pytest.raises(requests.HTTPError, match="409"):
            up.launch("train", **wrong)
    state = up.ending(run_id := up.launch("train", settings="stepz=3"))
    assert state["type"] == "FAILED" and "Did you mean 'steps'?" in state["message"]
    # Once as the final state, and once where Prefect would show the traceback.
    eventually(lambda: up.logs(run_id).count("Unknown setting") >= 2)
    said = up.logs(run_id)
    assert "Traceback" not in said and "unexpected" not in said


def test_a_cancelled_run_shows_as_cancelled(up):
    (up.root / "pause").touch()
    typed = {"methods": "[pausing]", "seeds": 0, "settings": 'about="a bar" experiments=one-to-one'}
    run_id = up.launch("train", **typed)
    eventually(lambda: paused(up.root) or up.flow_run(run_id)["end_time"])
    assert paused(up.root), up.flow_run(run_id)["state"]["message"]
    up.post(f"flow_runs/{run_id}/set_state", state={"type": "CANCELLING"})
    up.ending(run_id)
    eventually(lambda: not list(up.root.glob(".prefect/running/*.started")))
    eventually(
        lambda: {task["state_type"] for task in up.tasks(run_id)} == {"COMPLETED", "CANCELLED"}, 60
    )
    assert up.flow_run(run_id)["state_type"] == "CANCELLED"
    store = client(Workspace(up.root))
    (killed,) = eventually(lambda: [run for run in runs_in(store) if run.info.status == "KILLED"])
    store.delete_run(killed.info.run_id)
    for file in (*up.root.glob("pause*"), up.root / "steps"):
        file.unlink()


def test_a_killed_study_goes_on_to_the_same_results(up, unbroken, monkeypatch):
    from pipelines.flows import study

    monkeypatch.chdir(up.root)
    whole = up.root / "reports/bars/results.csv"
    whole.parent.mkdir(parents=True, exist_ok=True)
    whole.write_text("the whole study")
    before = trained(up.root)
    (up.root / "pause").touch()
    run_id = up.launch("study", **INTERRUPTED, workers=2)
    eventually(lambda: len(paused(up.root)) == 2)
    workers = [psutil.Process(pid) for pid in paused(up.root)]
    flow_process = workers[0].parent()
    assert {address.ip for address in listening([flow_process, *workers])} == {"127.0.0.1"}
    store, finished = client(Workspace()), trained(up.root)
    assert len(finished) > len(before)
    assert [run.info.status for run in runs_in(store)].count("RUNNING") == 2
    eventually(lambda: "RUNNING" in {task["state_type"] for task in up.tasks(run_id)})

    flow_process.kill()
    assert up.ending(run_id)["type"] == "CRASHED"
    eventually(lambda: not any(map(lives, workers)))
    eventually(lambda: [run.info.status for run in runs_in(store)].count("KILLED") == 2)
    eventually(lambda: "RUNNING" not in {task["state_type"] for task in up.tasks(run_id)})

    (up.root / "pause").unlink()
    study(**INTERRUPTED)
    assert finished.items() < trained(up.root).items()
    assert steps_taken(up.root) == EACH_STEP_TWICE
    (part,) = up.root.glob("reports/bars-*/results.csv")
    assert part.read_text() == unbroken
    assert whole.read_text() == "the whole study"
    assert {run.info.status for run in runs_in(store)} == {"FINISHED"}


def test_a_flow_that_dies_with_its_runner_is_marked_as_crashed(up):
    sleeper = (
        "import time, prefect; from ida.workspace import Workspace\n"
        "from pipelines.liveness import alive\n"
        "@prefect.flow(name='ida')\n"
        "def sleep():\n"
        "    with alive(Workspace()): print('id', prefect.runtime.flow_run.id, flush=True); "
        "time.sleep(600)\n"
        "sleep()"
    )
    (up.root / "sleeper.py").write_text(sleeper)
    with started(up.root, "sleeper.log", "sleeper", PREFECT_HOME=str(up.root / "home")):
        said = eventually(lambda: (up.root / "sleeper.log").read_text().partition("\nid ")[2])
        from pipelines.liveness import crash_dead_flow_runs

        crash_dead_flow_runs(Workspace(up.root), runner_is_up=False)
        assert up.flow_run(run_id := said.split()[0])["state_type"] == "RUNNING"
    assert up.ending(run_id)["message"].startswith("Its process died")


def test_one_failure_stops_no_other_run_and_only_transient_faults_are_retried(
    up, new_project, monkeypatch
):
    from pipelines.flows import train

    monkeypatch.chdir(new_project())
    state = train(
        methods="broken,flaky,source", settings="experiments=one-to-one", return_state=True
    )
    assert state.is_failed()
    assert state.message.splitlines() == [
        "1 of 3 runs failed; the others are kept.",
        "one-to-one studio->phone broken seed 0: a bug",
    ]
    store, run_id = client(Workspace()), state.state_details.flow_run_id
    statuses = {run.data.tags["method"]: run.info.status for run in runs_in(store)}
    assert statuses == {"broken": "FAILED", "flaky": "FINISHED", "source": "FINISHED"}
    assert [line["method"] for line in up.table(run_id, "train-results")] == ["flaky", "source"]
    assert not store.search_registered_models()

    def tries():
        ended = [t for t in up.tasks(run_id) if t["state_type"] in ("COMPLETED", "FAILED")]
        runs = {t["name"].split()[2]: t["run_count"] for t in ended if " seed " in t["name"]}
        return len(runs) == 3 and runs

    assert eventually(tries) == {"broken": 1, "flaky": 2, "source": 1}


def test_a_cluster_loses_a_worker_and_logs_to_a_server(up, new_project, unbroken, monkeypatch):
    from ida.models.saved import load_model
    from ida.tracking.registry import model_folder
    from pipelines.flows import study

    root, (port,) = new_project(), free_ports(1)
    # Another name than in the server's own project, which has artifacts on its own disk.
    (root / "params.yaml").write_text(PARAMS.replace("bars", "remote"))
    (root / "pause").touch()
    monkeypatch.chdir(root)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", up.mlflow)
    address, home = f"tcp://127.0.0.1:{port}", {"PREFECT_HOME": str(root / "home")}
    local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    worker = "dask", "worker", address, *local, "--nthreads", 1, "--no-nanny"

    def kill_a_worker():
        try:
            os.kill(eventually(lambda: len(paused(root)) == 2 and paused(root))[0], signal.SIGKILL)
        finally:
            (root / "pause").unlink()

    with (
        started(root, "scheduler.log", "dask", "scheduler", "--port", port, *local, **home),
        started(root, "first.log", *worker, **home),
        started(root, "second.log", *worker, **home),
        ThreadPoolExecutor() as beside,
    ):
        eventually(lambda: (root / "scheduler.log").read_text().count("Register worker") == 2)
        killing = beside.submit(kill_a_worker)
        study(**INTERRUPTED, scheduler=address)
        killing.result()

    (part,) = root.glob("reports/remote-*/results.csv")
    assert part.read_text() == unbroken
    assert steps_taken(root) == EACH_STEP_TWICE
    assert not (root / "mlruns/mlflow.db").exists()
    runs = runs_in(client(Workspace()), "remote")
    assert [run.info.status for run in runs] == ["FINISHED"] * 5  # four, and the candidate
    model = load_model(model_folder("models:/studio-to-phone@candidate", Workspace()))
    assert model.classes == ("flat", "upright")


def test_two_workers_extract_the_vectors_that_one_does(up, new_project, tiny_siglip, monkeypatch):
    from prefect import flow

    from pipelines.cluster import Cluster

    monkeypatch.chdir(root := new_project())
    plan = plan_study(overrides={"backbone": "siglip2", "weights": str(tiny_siglip)})
    samples = [sample for domain in plan.tasks[0].domains for sample in domain.samples]
    assert stages.count_missing(plan) == 90

    @flow(name="ida")
    def spread():
        with ExitStack() as lifetime:
            return Cluster(2, None, lifetime).extract(plan)

    counts = spread()
    assert len(counts) == 2 and sum(counts) == 90 and not stages.count_missing(plan)
    images, encoder = Domain("all", tuple(samples)), plan.runs[0].run.encoder
    alone = encoder.embed(images, Workspace(root / "alone"))
    assert encoder.embed(images, plan.workspace).allclose(alone, atol=1e-5)


def test_two_studies_at_once_share_their_work(new_project, unbroken):
    root = new_project()
    (root / "both.py").write_text(
        "from ida.studies import plan, stages\n"
        f"both = plan.plan_study(overrides={INTERRUPTED})\n"
        "stages.features(both); stages.train(both); stages.analyse(both)\n"
    )
    with started(root, "first.log", "both") as first, started(root, "second.log", "both") as second:
        codes = first.wait(600), second.wait(600)
    assert codes == (0, 0), (root / "first.log").read_text() + (root / "second.log").read_text()
    assert (root / "reports/bars/results.csv").read_text() == unbroken
    assert steps_taken(root) == EACH_STEP_TWICE
    with closing(sqlite3.connect(root / "mlruns/mlflow.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("SELECT status FROM runs").fetchall() == [("FINISHED",)] * 4


def test_a_taken_port_and_a_second_start_are_named(up, tmp_path):
    port = up.ports["PREFECT_PORT"]
    for folder, message in {tmp_path: f"Port {port} cannot", up.root: "already running"}.items():
        with started(folder, "again.log", "pipelines.services", **up.ports) as process:
            assert process.wait(120) == 2
        said = (folder / "again.log").read_text()
        assert message in said
        assert "Traceback" not in said


def test_ctrl_c_stops_every_service(up):
    up.drain()
    services = psutil.Process(up.process.pid).children(recursive=True)
    addresses = listening(filter(lives, services))
    assert {host for host, _ in addresses} == {"127.0.0.1"}
    assert {str(port) for _, port in addresses} >= set(up.ports.values())
    os.killpg(up.process.pid, signal.SIGINT)
    assert up.process.wait(120) == 0
    assert not any(map(lives, services))
    assert "Traceback" not in (up.root / "up.log").read_text()
