import pytest

from weightloop.trainer import InputError, load_config
from weightloop.trainer.config_file import preset_names, without_passwords

MINIMAL = "model: m\ntasks: {path: t.jsonl}\nverifier: {kind: math}\n"


def write(tmp_path, text, name="run.yaml", encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return tmp_path / name


@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_is_valid(preset):
    assert load_config(preset, ["tasks.path=tasks.json"]).schedule == ["star", "grpo"]


def test_overrides_are_typed_and_text_stays_as_typed(tmp_path):
    overrides = [
        "seed=3",
        "grpo.learning_rate=2e-5",
        "stages=[grpo]",
        "agent.prompt={prompt}: a=b # c",
        "star.hint=null",
    ]
    config = load_config(write(tmp_path, MINIMAL), overrides)
    assert (config.seed, config.grpo.learning_rate, config.stages) == (3, 2e-5, ["grpo"])
    assert (config.agent.prompt, config.star.hint) == ("{prompt}: a=b # c", None)


def test_paths_are_relative_to_where_they_were_written(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    path = write(tmp_path, MINIMAL)
    assert load_config(path).tasks.path == str(tmp_path / "t.jsonl")
    assert load_config(path, ["tasks.path=u.jsonl"]).tasks.path == str(tmp_path / "elsewhere" / "u.jsonl")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_the_same(tmp_path, encoding):
    saved = write(tmp_path, MINIMAL.replace("\n", "\r\n"), "windows.yaml", encoding)
    assert load_config(saved) == load_config(write(tmp_path, MINIMAL))


def test_null_and_empty_sections_mean_the_default(tmp_path):
    emptied = load_config(write(tmp_path, MINIMAL + "agent:\nseed: 4\n"), ["seed=null", "grpo.steps=null", "gate=null"])
    assert emptied == load_config(write(tmp_path, MINIMAL))


def test_extends_changes_only_what_is_named(tmp_path):
    config = load_config(write(tmp_path, "extends: quickstart\nstar: {passes: 5}"))
    assert config == load_config("quickstart", ["star.passes=5"])


def test_rewards_have_a_short_form_and_their_files_are_relative_to_the_config(tmp_path):
    text = (
        "model: m\ntasks: {path: t}\nrewards: [r.py:f, {function: r.py:g, role: shaping, weight: null}, trl.rewards:h]"
    )
    config = load_config(write(tmp_path, text), ["rewards.1.range=[-1, 0]"])
    assert [reward.function for reward in config.rewards] == [
        f"{tmp_path}/r.py:f",
        f"{tmp_path}/r.py:g",
        "trl.rewards:h",
    ]
    assert (config.verifier, config.rewards[1].range, config.rewards[1].weight) == (None, (-1, 0), 1)


@pytest.mark.parametrize("secret", ["verifier.api_key_env=sk-hunter2", "verifier.url=http://me:hunter2@localhost/v1"])
def test_a_judges_key_is_refused_in_a_config_and_not_repeated(tmp_path, secret):
    judge = ["verifier={kind: judge, rubric: r, model: m, url: 'http://localhost/v1'}"]
    assert load_config(write(tmp_path, MINIMAL), judge).verifier.timeout == 120
    with pytest.raises(InputError) as refusal:
        load_config(write(tmp_path, MINIMAL), [*judge, secret])
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("override", ["tasks.database=%s", "tasks={sources: [{path: t, database: '%s'}]}"])
def test_a_databases_password_is_neither_stored_nor_printed(tmp_path, override):
    override %= "postgresql://me:hunter2@localhost/shop"
    config = load_config(write(tmp_path, MINIMAL), [override])
    for shown in (without_passwords(override, config), config.model_dump_json(), repr(config)):
        assert "hunter2" not in shown
    assert "me@localhost/shop" in without_passwords(override, config)


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        (MINIMAL, ["verifier.match=f1"], "`match` applies only to the text verifier"),
        (MINIMAL, ["verifier.kind=judge"], "needs `rubric`"),
        (MINIMAL, ["verifier.kind=command"], "needs `command`"),
        (MINIMAL, ["rewards=r.py:f"], "square brackets"),
        (MINIMAL, ["rewards=[{function: r.py:f, wieght: 2}]"], "Did you mean `weight`"),
        (MINIMAL, ["rewards=[{function: r.py:f, range: [1, 0]}]"], "lowest value and then the highest"),
        (MINIMAL, ["rewards=[{function: r.py:f, pass_mark: 0}]"], "must be above 0"),
        (MINIMAL, ["rewards=[{function: r.py:f, role: shaping, pass_mark: 1}]"], "neither passes nor fails"),
        (MINIMAL, ["rewards=[r.py:f]", "rewards.1.weight=2"], "has no item `1`"),
        (MINIMAL, ["grpo.step=3"], "`grpo.step` is not a setting. Did you mean `steps`"),
        (MINIMAL, ["grpo.top_p=0.8"], "`grpo.top_p` is not a setting"),
        (MINIMAL, ["grpo.samples=1"], "`grpo.samples`: Input should be greater than or equal to 2"),
        (MINIMAL, ["grpo.learning_rate=.nan"], "`grpo.learning_rate`"),
        (MINIMAL, ["verifier=math"], "`verifier` is a section. Give its keys, as in verifier.kind="),
        (MINIMAL, ["stages=star"], "square brackets"),
        (MINIMAL, ["star.hint={reference} {soluton}"], "no other name"),
        (MINIMAL, ["seed"], "Write key=value"),
        (MINIMAL, ["model.name=x"], "`model` is a single value"),
        ("model: m\nverifier: {kind: math}", [], "`tasks.path` is missing"),
        (MINIMAL + "tasks: {limit: 3}", [], "line 4: `tasks` is given twice"),
        (MINIMAL + "seed: [1", [], "line 4"),
        ("a: &a [1]\nb: *a", [], "line 2: aliases"),
        ("[" * 5000, [], "run.yaml"),
        ("", [], "must hold `key: value` lines"),
        ("extends: run.yaml", [], "Does a file extend itself"),
        ("extends: quikstart", [], "neither a file nor a preset"),
    ],
)
def test_a_mistake_names_its_place(tmp_path, text, overrides, message):
    with pytest.raises(InputError, match=message):
        load_config(write(tmp_path, text), overrides)
