"""`python -m ida.tracking.relocation`: readies a moved project for MLflow's own commands."""

from ida.tracking.database import database, make_ready
from ida.workspace import Workspace

if __name__ == "__main__" and database(Workspace()).exists():
    make_ready(Workspace())
