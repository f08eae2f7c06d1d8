"""`lab list`."""

import json

from lab.model.catalog import all_environments
from lab.model.repro import shipped_repros


def show_list(as_json: bool) -> None:
    repros = shipped_repros()
    if as_json:
        for repro in repros:
            facts = repro.lab.model_dump(mode="json", include={"title", "environment", "report", "suspects"})
            print(json.dumps({"repro": repro.name, **facts, "path": str(repro.path)}))
        return
    sections = {
        "Repros": {repro.name: repro.lab.title or "" for repro in repros},
        "Environments": {environment.name: environment.description for environment in all_environments()},
    }
    width = max(len(name) for section in sections.values() for name in section)
    for title, section in sections.items():
        print(title, *(f"  {name:<{width}}  {text}" for name, text in section.items()), "", sep="\n")
    print(f"Try: lab run {repros[0].name}")
