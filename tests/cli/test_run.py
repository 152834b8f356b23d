import io

import pytest

import stochflow as sf
from stochflow.cli.main import main
from tests.support import identical

FILE = """\
dt = 0.01
steps = 20
particles = 30
seed = 1
initial = { type = "normal", loc = 0, scale = 5 }

[dynamics]
type = "mean-field-langevin"
sigma = { type = "power", scale = 1, exponent = 0.5, unit = 0.01 }
functional = { type = "mmd", kernel = { type = "gaussian" }, target = [-1, 1] }

[metrics]
G = { type = "objective" }
"""
SWEEP = '[sweep]\n"dynamics.functional.kernel" = [{ type = "gaussian" }, { type = "linear" }]\n'


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.toml").write_text(FILE)

    def call(*arguments):
        try:
            main(list(arguments))
            status = 0
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return call


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_: None)


def scripted(kernel=None):
    fit = sf.functionals.MMD(kernel or sf.kernels.Gaussian(), [-1, 1])
    dynamics = sf.dynamics.MeanFieldLangevin(fit, sf.schedules.Power(1, 0.5, 0.01))
    return sf.Experiment(
        dynamics,
        sf.laws.Normal(0, 5),
        dt=0.01,
        steps=20,
        particles=30,
        seed=1,
        metrics={"G": sf.metrics.Objective()},
    ).run()


def test_a_file_gives_the_scripts_result_with_a_table_and_figures(command, tmp_path):
    status, out, _ = command("run", "a.toml")
    assert status == 0
    assert f"{scripted()['G'].values[-1]:.5g}" in out
    identical(sf.load("results/a/result.nc"), scripted())
    assert sorted(file.name for file in (tmp_path / "results/a").iterdir()) == [
        "final.pdf",
        "final.png",
        "metrics.pdf",
        "metrics.png",
        "result.nc",
    ]


@pytest.mark.usefixtures("no_figures")
class TestWithoutFigures:
    @pytest.mark.parametrize(
        "text",
        [
            "\ufeff" + FILE.replace("\n", "\r\n"),
            FILE.replace("steps = 20", "Steps = 20.0")
            .replace("[dynamics]", "[Dynamics]")
            .replace('type = "mean-field-', 'TYPE = "Mean_Field_'),
            FILE.replace('{ type = "gaussian" }', '"Gaussian"').replace(
                '{ type = "objective" }', '"objective"'
            ),
        ],
    )
    def test_a_file_as_people_type_it_gives_the_clean_result(self, command, tmp_path, text):
        (tmp_path / "b.toml").write_bytes(text.encode())
        assert command("run", "b.toml", "--out", "o")[0] == 0
        identical(sf.load("o/result.nc"), scripted())

    def test_no_result_is_overwritten(self, command, tmp_path):
        command("run", "a.toml")
        command("run", "a.toml", "--set", "seed=2")
        status, _, err = command("run", "a.toml", "--out", "results/a")
        assert status == 2 and "will not be overwritten" in err
        assert [sf.load(f"results/{name}/result.nc").seed for name in ("a", "a-2")] == [1, 2]

    @pytest.mark.parametrize("options", [(), ("--jobs", "2")])
    def test_a_sweep_runs_each_table(self, command, tmp_path, options):
        (tmp_path / "b.toml").write_text(FILE + SWEEP)
        assert command("run", "b.toml", "--out", "o", *options)[0] == 0
        identical(
            sf.load("o/result.nc").sel({"dynamics.functional.kernel": "linear"}),
            scripted(sf.kernels.Linear()),
        )

    def test_a_sweep_runs_on_a_dask_scheduler(self, command, tmp_path):
        from distributed import LocalCluster

        (tmp_path / "b.toml").write_text(FILE + SWEEP)
        with LocalCluster(
            n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
        ) as cluster:
            assert (
                command("run", "b.toml", "--out", "o", "--scheduler", cluster.scheduler_address)[0]
                == 0
            )
        identical(
            sf.load("o/result.nc").sel({"dynamics.functional.kernel": "gaussian"}), scripted()
        )

    def test_setting_a_swept_key_ends_the_sweep(self, command, tmp_path):
        (tmp_path / "b.toml").write_text(FILE + SWEEP)
        command("run", "b.toml", "--out", "o", "--set", "dynamics.functional.kernel=linear")
        identical(sf.load("o/result.nc"), scripted(sf.kernels.Linear()))

    def test_a_failed_run_keeps_its_records(self, command):
        status, _, err = command(
            "run",
            "a.toml",
            "--out",
            "o",
            "--set",
            'dynamics.functional={type="quadratic",stiffness=190}',
        )
        assert status == 2 and "lower dt" in err
        assert sf.load("o/partial.nc")["G"].size == 21
        assert command("run", "a.toml", "--out", "o")[0] == 0

    @pytest.mark.parametrize("name", ["ornstein-uhlenbeck", "mmd-annealing", "mmd-point-start"])
    def test_a_printed_example_runs(self, command, tmp_path, name):
        assert name in command("examples")[1]
        (tmp_path / "copy.toml").write_text(command("examples", name)[1], encoding="utf-8")
        status, out, _ = command("run", "copy.toml", "--set", "steps=30")
        assert status == 0 and out.count("finished") in (3, 9)

    def test_on_the_torus_noise_ends_several_times_lower(self, command):
        command(
            "run",
            "torus-annealing",
            "--out",
            "o",
            "--set",
            "replicas=4",
            "--set",
            "check_step=false",
            "--set",
            'sweep."dynamics.temperature.values.0"=[0,0.1]',
        )
        plain, noisy = sf.load("o/result.nc")["G"][..., -1].mean("replica")
        assert noisy < plain / 2.5


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a.toml", "--set", "dt=-1"], "dt must be positive"),
        (["a.toml", "--set", "stepz=5"], "did you mean 'steps'"),
        (["a.toml", "--set", "dt"], "KEY=VALUE"),
        (["a.toml", "--set", "dt=nan"], "dt must be a finite number"),
        (
            ["a.toml", "--set", "dynamics.functional.kernel.type=gausian"],
            "dynamics.functional.kernel.type: unknown kernel 'gausian'; did you mean 'gaussian'",
        ),
        (
            ["a.toml", "--set", "dynamics.functional.kernel.lengthscale=0"],
            "dynamics.functional.kernel: lengthscale must be positive",
        ),
        (["a.toml", "--set", "dynamics.functional.kernel={}"], "needs a type"),
        (["a.toml", "--set", "dynamics.functional.target=[[1,2],[3]]"], "equal length"),
        (
            ["a.toml", "--set", 'dynamics.functional={type="potential",f="x**2"}'],
            "f must be a function",
        ),
        (
            ["a.toml", "--set", 'dynamics.functional={type="mmd"}'],
            "dynamics.functional.kernel is missing",
        ),
        (["a.toml", "--set", "sweep.dt=1"], "sweep.dt must be a list"),
        (["a.toml", "--set", "sweep.dtt=[1,2]"], "did you mean 'dt'"),
        (["a.toml", "--out", "a.toml/results"], "cannot write"),
        (["missing.toml"], "no file missing.toml"),
        (["mmd-anealing"], "did you mean 'mmd-annealing'"),
        (["harrison"], "stochflow rbm harrison"),
    ],
)
def test_a_mistake_exits_with_2_and_names_the_key(command, tmp_path, arguments, cause):
    status, out, err = command("run", *arguments)
    assert (status, out) == (2, "")
    assert cause in err
    assert not list(tmp_path.glob("results/*"))


def test_a_slip_in_a_table_that_the_sweep_replaces_is_named(command, tmp_path):
    (tmp_path / "b.toml").write_text(FILE.replace("gaussian", "gausian") + SWEEP)
    status, _, err = command("run", "b.toml")
    assert status == 2 and "did you mean 'gaussian'" in err


def test_plugins_lists_built_ins_and_both_bundled_plugins(command):
    status, out, err = command("plugins")
    assert (status, err) == (0, "")
    assert all(name in out for name in ("gaussian", "talbot", "holomorphic"))


def test_a_code_page_that_lacks_a_character_stops_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_: None)
    monkeypatch.setattr("sys.stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii"))
    changes = ["steps=2", "particles=5", "replicas=2"]
    with pytest.raises(SystemExit, match="0"):
        main(["run", "ornstein-uhlenbeck", f"--out={tmp_path}", *(f"--set={c}" for c in changes)])
    stream.seek(0)
    assert r"\xb1 one standard error" in stream.read()


def test_setting_until_replaces_the_fixed_steps_of_a_file(command, no_figures):
    assert command("run", "a.toml", "--set", "until=0.5", "--out", "out")[0] == 0
    assert sf.load("out/result.nc")["G"].time.values.tolist() == [k / 128 for k in range(65)]
