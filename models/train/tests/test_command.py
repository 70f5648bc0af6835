import onnx
from sbfm_train.runtime import sbfm


def test_a_short_run_exports_a_bundle_that_has_learnt_something(trained):
    def energy(*arguments):
        return sbfm("eval", "spill", "--episodes", 20, *arguments)["scores"]["energy"]

    assert energy("--bundle", trained / "spill") < energy("--method", "persistence")


def test_the_bundle_has_a_fixed_opset_and_no_trace_of_who_made_it(trained):
    for name in ("prior.onnx", "update.onnx"):
        file = trained / "spill" / name
        assert [opset.version for opset in onnx.load(file).opset_import] == [18]
        assert b".py" not in file.read_bytes()


def test_running_again_gives_the_same_bundle_and_other_settings_are_refused(train, trained, tmp_path):
    assert train("spill", "--work", trained, "--effort", 0.02, "--out", tmp_path).returncode == 0
    assert (tmp_path / "model.toml").read_text() == (trained / "spill" / "model.toml").read_text()

    refused = train("spill", "--work", trained, "--effort", 0.02, "--seed", 1)
    assert refused.returncode == 2
    assert "other settings" in refused.stderr
