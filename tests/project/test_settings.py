import os

import pytest

from wakeful.errors import ProjectError
from wakeful.project import Settings, load_settings


def faults(folder):
    with pytest.raises(ProjectError) as caught:
        load_settings(folder)
    return [str(problem) for problem in caught.value.problems]


def test_both_files_are_optional(write):
    assert load_settings(write({"wakeful.yaml": "# nothing yet\n"})) == Settings()
    assert load_settings(write({".env/pyvenv.cfg": ""})) == Settings()


@pytest.mark.parametrize("name", ["wakeful.yaml", "wakeful.yml", "Wakeful.YAML"])
def test_the_settings_file_is_found_under_its_usual_spellings(write, name):
    folder = write({name: "---\nfleet: ops\nmodel: ollama:qwen3\n"})
    assert load_settings(folder) == Settings(fleet="ops", model="ollama:qwen3")


def test_a_fleet_is_the_same_however_its_accents_are_stored(write):
    assert load_settings(write({"wakeful.yaml": "fleet: cafe\u0301"})).fleet == "caf\xe9"


def test_two_settings_files_are_refused(write):
    folder = write({"wakeful.yaml": "", "wakeful.yml": ""})
    assert faults(folder) == ["wakeful.yml: wakeful.yaml exists too; keep one"]


def test_the_model_variable_overrides_the_file_even_from_dot_env(write):
    folder = write({"wakeful.yaml": "model: ollama:a", ".env": "WAKEFUL_MODEL=ollama:b"})
    assert load_settings(folder).model == "ollama:b"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_dot_env_adds_variables_and_overrides_none(write, encoding):
    os.environ["FLEET_KEPT"] = "outer"
    text = 'export FLEET_A=1\r\n\r\n# note\r\nFLEET_B = "é ${FLEET_KEPT}"\r\nFLEET_KEPT=inner\r\n'
    load_settings(write({".env": text.encode(encoding)}))
    assert [os.environ[f"FLEET_{name}"] for name in ("A", "B", "KEPT")] == ["1", "é outer", "outer"]


def test_faults_in_dot_env_give_their_lines_and_never_their_values(write):
    text = "FLEET_A=1\n\n\nB: hunter2\nhunter2\n$env:C=hunter2\nD=“hunter2”\nE=\0\nF='hunter2\n"
    found = faults(write({".env": text, "wakeful.yaml": "flet: x"}))
    assert [fault.split(": ")[0] for fault in found[:-1]] == [f".env:{n}" for n in range(4, 10)]
    assert found[-1] == 'wakeful.yaml:1: unknown key "flet"; did you mean "fleet"?'
    assert "hunter2" not in "".join(found)
    assert "FLEET_A" not in os.environ
