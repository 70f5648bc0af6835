"""HDF5 files, MAT files and ROS bags, through `sbfm-train convert` and `sbfm_train.read`."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import sbfm
import scipy.io
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore
from sbfm_train import TrainingError, read
from sbfm_train.runtime import sbfm as command

ROWS = 40
TIME = np.arange(ROWS) * 0.5
VALUES = np.random.default_rng(0).normal(size=(ROWS, 2)).astype(np.float32)
FLOW, HEAD = VALUES.T
START_NS = 1_700_000_000 * 10**9
MATLAB_FILES = Path(scipy.io.__file__).parent / "matlab/tests/data"
"""SciPy ships these, which MATLAB itself wrote."""


@pytest.fixture
def convert(run_here):
    return lambda *words: run_here("convert", *words)


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def write_mat(path, arrays):
    scipy.io.savemat(path, arrays)
    return path


def assert_is_the_log(logs, channels=("flow", "head"), period_s=0.5):
    assert (logs.channels, logs.period_s) == (list(channels), pytest.approx(period_s))
    assert np.array_equal(logs.observation, VALUES)


def test_it_prints_and_writes_what_sbfm_convert_does_of_the_same_arrays(convert, tmp_path):
    arrays = {"time": TIME, "flow": FLOW, "head": HEAD}
    np.savez(tmp_path / "log.npz", **arrays)
    out, options = tmp_path / "out.npz", ["--channels=head,flow", "--resample=1s"]
    expected = command("convert", tmp_path / "log.npz", *options, "--out", out), out.read_bytes()
    for file in (write_hdf5(tmp_path / "log.h5", arrays), write_mat(tmp_path / "log.mat", arrays)):
        status, printed, errors = convert(file, *options, "--output", out, "--json")
        assert (status, errors) == (0, "") and (json.loads(printed), out.read_bytes()) == expected
    assert "20 in one episode" in convert(file, *options)[1]


@pytest.mark.parametrize(
    ("write", "arrays", "channels"),
    [
        (write_hdf5, {"run/time": TIME, "run/a/flow": FLOW, "run/b/head": HEAD, "gain": 2}, ["flow", "head"]),
        (write_hdf5, {"time": TIME, "a/x": FLOW, "b/x": HEAD}, ["a/x", "b/x"]),
        (
            write_hdf5,
            {"log": np.rec.fromarrays([TIME, FLOW, HEAD], names="time,flow,head")},
            ["flow", "head"],
        ),
        (write_hdf5, {"time": TIME, "y": VALUES.T}, ["y_0", "y_1"]),
        (
            write_mat,
            {"log": {"time": TIME, "signals": {"values": VALUES}}, "by": "me"},
            ["values_0", "values_1"],
        ),
        (write_mat, {"log": np.rec.fromarrays([TIME, FLOW, HEAD], names="time,flow,head")}, ["flow", "head"]),
    ],
)
def test_groups_structs_records_and_matrices_give_columns(tmp_path, write, arrays, channels):
    assert_is_the_log(
        read(write(tmp_path / ("log.h5" if write is write_hdf5 else "log.mat"), arrays)), channels
    )


def test_arrays_of_another_length_are_named_and_can_be_chosen(tmp_path):
    arrays = {"fast/time": np.arange(99) * 0.1, "fast/x": np.sin(np.arange(99)), "slow/time": TIME}
    file = write_hdf5(tmp_path / "log.h5", {**arrays, "slow/flow": FLOW, "slow/head": HEAD})
    with pytest.warns(sbfm.SbfmWarning, match=r"not `slow/flow` \[40\]"):
        assert read(file).channels == ["x"]
    assert_is_the_log(read(file, channels=["flow", "slow/head"]), ["flow", "slow/head"])
    with pytest.raises(TrainingError, match="differ in length"):
        read(file, channels="flow,x", time_column="slow/time")


def test_a_short_vector_does_not_transpose_a_matrix(tmp_path):
    with pytest.warns(sbfm.SbfmWarning, match="not `gain`"):
        logs = read(write_hdf5(tmp_path / "log.h5", {"y": VALUES, "gain": [3.0, 5.0]}))
    assert np.array_equal(logs.observation, VALUES)


@pytest.mark.parametrize(("mark", "time"), [("/", "time"), ("/", "t"), ("_", "time")])
def test_each_group_goes_by_its_own_time(tmp_path, mark, time):
    arrays = {f"imu {time}": TIME, "imu x": FLOW, f"gps {time}": TIME * 2, "gps lat": HEAD}
    file = write_hdf5(tmp_path / "log.h5", {name.replace(" ", mark): it for name, it in arrays.items()})
    x, lat = f"imu{mark}x", f"gps{mark}lat"
    assert (read(file, channels=x).period_s, read(file, channels=lat).period_s) == (0.5, 1.0)
    assert read(file, time_column=f"gps{mark}{time}").period_s == 1.0
    both = read(file, channels=[x, lat], resample="0.5s", hold=True).observation
    assert np.array_equal(both[:ROWS, 0], FLOW) and np.array_equal(both[::2, 1], HEAD)


def test_groups_with_the_same_times_share_them(tmp_path):
    arrays = {"imu": {"t": TIME, "flow": FLOW}, "gps": {"t": TIME, "head": HEAD}}
    assert_is_the_log(read(write_mat(tmp_path / "log.mat", arrays)))


def test_a_time_of_another_length_gets_a_warning(tmp_path):
    with pytest.warns(sbfm.SbfmWarning, match="has no times"):
        read(write_hdf5(tmp_path / "log.h5", {"time": TIME[1:], "flow": FLOW}), channels="flow")


def test_numbered_groups_are_episodes_if_their_name_or_an_option_says_so(tmp_path):
    def write(stem):
        parts = {2: slice(25), 10: slice(25, None)}
        arrays = {f"{stem}{n}/time": TIME[: len(TIME[part])] for n, part in parts.items()}
        arrays |= {f"{stem}{n}/y": VALUES[part] for n, part in parts.items()}
        return write_hdf5(tmp_path / f"{stem}.h5", arrays)

    for logs in (read(write("demo_"), channels="y_0,y_1"), read(write("box"), episode_column="group")):
        assert_is_the_log(logs, ["y_0", "y_1"])
        assert logs.episode_ends.tolist() == [25, ROWS]
    with pytest.raises(TrainingError, match="--episode-column group"):
        read(write("box"))
    with pytest.raises(TrainingError, match="could be any of"):
        read(write("box"), channels="y_0", episode_column="none")


def test_three_axes_are_episodes_ticks_and_channels(tmp_path):
    assert read(write_hdf5(tmp_path / "log.h5", {"y": FLOW.reshape(2, 20, 1)})).episode_ends.tolist() == [
        20,
        40,
    ]
    with pytest.warns(sbfm.SbfmWarning, match="20 episodes of 2 ticks"):
        read(write_mat(tmp_path / "log.mat", {"y": VALUES.reshape(20, 2, 2)}))


def test_attributes_may_have_any_case_and_precision(tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.update(
            {"time": [0, 100, 200], "air": np.float32([1, -99.9, 2]), "far": h5py.ExternalLink("b.h5", "x")}
        )
        file["time"].attrs["UNITS"], file["air"].attrs["missing_value"] = "ms", -99.9
    with pytest.warns(sbfm.SbfmWarning, match="`far` is left out"):
        logs = read(tmp_path / "log.h5")
    assert logs.period_s == 0.1 and np.array_equal(logs.observation.T, [[1, np.nan, 2]], equal_nan=True)


def test_a_cell_of_numbers_is_a_column(tmp_path):
    arrays = {"time": TIME, "flow": FLOW, "head": HEAD.astype(object)}
    assert_is_the_log(read(write_mat(tmp_path / "log.mat", arrays)))


def test_units_and_packing_are_taken_from_attributes(tmp_path):
    with h5py.File(tmp_path / "log.nc", "w") as file:
        file.update({"time": [0, 6, 12, 18], "air": np.int16([100, -1, 300, 250])})
        file["time"].attrs["units"] = "hours since 1900-01-01"
        file["air"].attrs.update(units=b"K", scale_factor=0.5, add_offset=200.0, _FillValue=np.int16([-1]))
    logs = read(tmp_path / "log.nc")
    assert (logs.units, logs.period_s) == (["K"], 6 * 3600)
    assert np.array_equal(logs.observation[:, 0], [250, np.nan, 350, 325], equal_nan=True)


@pytest.mark.parametrize("name", ["testdouble_4.2c_SOL2", "testdouble_7.4_GLNX86", "testhdf5_7.4_GLNX86"])
def test_each_version_of_matlabs_own_files_is_read(name):
    logs = read(MATLAB_FILES / f"{name}.mat", channels="testdouble")
    assert logs.observation[:, 0] == pytest.approx(np.pi / 4 * np.arange(9))


def write_bag(path, messages, storage="SQLITE3", delay_ns=200_000_000):
    """`messages` makes a row's messages by topic. Those with a header arrive after a varying delay."""
    store = get_typestore(Stores.ROS1_NOETIC if storage is None else Stores.LATEST)
    types = {name.rpartition("/")[2]: kind for name, kind in store.types.items()}
    plugin = storage and rosbag2.StoragePlugin[storage]
    writer = rosbag2.Writer(path, version=9, storage_plugin=plugin) if storage else rosbag1.Writer(path)
    serialize, connections = store.serialize_cdr if storage else store.serialize_ros1, {}
    with writer:
        for row in range(ROWS):
            time_ns = START_NS + row * 500_000_000
            header = types["Header"](*[row] * (not storage), types["Time"](*divmod(time_ns, 10**9)), "base")
            for topic, message in messages(types, header, row).items():
                kind = message.__msgtype__
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, kind, typestore=store)
                late_ns = row % 3 * delay_ns * hasattr(message, "header")
                writer.write(connections[topic], time_ns + late_ns, serialize(message, kind))
    return path


def tank(types, _, row):
    number = types["Float32"]
    return {"/flow": number(FLOW[row]), "/head": number(HEAD[row]), "/say": types["String"]("fine")}


@pytest.mark.parametrize("storage", ["SQLITE3", "MCAP"])
def test_a_bag_is_read_as_its_folder_or_its_file(tmp_path, storage):
    folder = write_bag(tmp_path / "bag", tank, storage)
    for path in (folder, *folder.glob("bag*")):
        assert_is_the_log(read(path), ["/flow", "/head"])
    assert read(folder, channels="/head").channels == ["/head"]


def test_a_bag_of_ros_1_is_read(tmp_path):
    assert_is_the_log(read(write_bag(tmp_path / "tank.bag", tank, None)), ["/flow", "/head"])


def test_joints_go_by_their_names_and_their_stamps(tmp_path):
    def joints(types, header, row):
        order, none = slice(None, None, -1 if row % 2 else 1), np.zeros(0)
        return {
            "/arm": types["JointState"](
                header, ["hip", "knee"][order], VALUES[row, order].astype(float), none, none
            )
        }

    assert_is_the_log(read(write_bag(tmp_path / "bag", joints)), ["/arm/position/hip", "/arm/position/knee"])


@pytest.mark.parametrize(
    "stamps_s", [lambda row: (1 + row % 20,) * 2, lambda _: (1, 1), lambda row: (1 + row, 9000 + row)]
)
def test_stamps_that_go_back_stand_still_or_disagree_are_not_used(tmp_path, stamps_s):
    def sensors(types, _, row):
        headers = (types["Header"](types["Time"](it, 0), "base") for it in stamps_s(row))
        messages = (
            types["Temperature"](it, value, 0.0) for it, value in zip(headers, VALUES[row], strict=True)
        )
        return dict(zip(["/a", "/b"], messages, strict=True))

    channels = ["/a/temperature", "/b/temperature"]
    with pytest.warns(sbfm.SbfmWarning, match="times of recording"):
        logs = read(write_bag(tmp_path / "bag", sensors, delay_ns=0), channels=channels)
    assert_is_the_log(logs, channels)


def test_our_own_recording_is_no_bag(tmp_path):
    command("eval", "spill", "--episodes=1", "--record", tmp_path / "run.mcap")
    assert read(tmp_path / "run.mcap").channels == ["intensity"]


@pytest.mark.parametrize("name", ["log.h5", "log.mat", "log.db3", "log.bag"])
def test_a_damaged_or_absent_file_gets_one_line(convert, tmp_path, name):
    for phrase in ("No such file", "cannot read"):
        status, _, errors = convert(tmp_path / name)
        assert status == 2 and phrase in errors and name in errors and errors.count("\n") == 1, errors
        (tmp_path / name).write_bytes(bytes(range(256)))


def test_a_file_with_nothing_to_read_says_what_it_has(convert, tmp_path):
    file = write_hdf5(tmp_path / "log.h5", {"spectrum": FLOW * 1j})
    assert "`spectrum` [40] of complex numbers" in convert(file)[2]
    assert (
        "topics are ['/flow', '/head', '/say']"
        in convert(write_bag(tmp_path / "bag", tank), "--channels=/x")[2]
    )


@pytest.mark.parametrize(
    ("name", "library", "extra"),
    [("a.h5", "h5py", "hdf5"), ("a.mat", "scipy", "mat"), ("a.db3", "rosbags", "ros")],
)
def test_a_missing_library_names_its_extra(convert, monkeypatch, tmp_path, name, library, extra):
    for module in [it for it in sys.modules if it.startswith((library, f"sbfm_train.containers.{extra}"))]:
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, library, None)
    (tmp_path / name).touch()
    status, _, errors = convert(tmp_path / name)
    assert status == 2 and f"pip install './models/train[{extra}]'" in errors
