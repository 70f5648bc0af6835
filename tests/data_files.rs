//! Files as people save them read the same as clean ones, or are refused with the cause.

use std::fs::File;

use anyhow::Result;
use ndarray::{Array, Array2, ShapeBuilder, array, s};
use ndarray_npy::{NpzWriter, WriteNpyExt};
use sbfm_analysis::data;

use crate::support::{
    binary::{Folder, SPILL_CONFIG, number},
    bundles::Files,
};

/// Each episode's values, with −1 for a missing one.
fn read(name: &str, bytes: impl AsRef<[u8]>, channels: &str) -> Result<Vec<Vec<f32>>> {
    let folder = Folder::new();
    let bundle = Files::tracking().replacing("[\"level\"]", channels).bundle();
    let episodes = data::read(&folder.write(name, bytes).path(name), &bundle.manifest)?;
    Ok(episodes
        .iter()
        .map(|episode| episode.iter().map(|&value| if value.is_nan() { -1.0 } else { value }).collect())
        .collect())
}

const ONE: &str = "['level']";
const TWO: &str = "['level', 'flow rate']";

fn npy(array: &impl WriteNpyExt) -> Vec<u8> {
    let mut bytes = Vec::new();
    array.write_npy(&mut bytes).unwrap();
    bytes
}

#[test]
fn tables_of_one_channel() {
    let utf16: Vec<u8> =
        "\u{feff}level\r\n0.5\r\n1.25\r\n3\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms: [&[u8]; 18] = [
        b"level\n0.5\n1.25\n3\n",
        b"\xEF\xBB\xBFlevel\r\n0.5\r\n1.25\r\n3",
        &utf16,
        b"level\r0.5\r1.25\r3\r",
        b"0.5\n1.25\n3\n",
        b"# level\n5.0e-01\n1.25e+00\n3.0e+00\n",
        b"level\n0,5\n1,25\n3\n",
        b"\"level\"\n\"0,5\"\n\"1,25\"\n\"3\"\n",
        b" LEVEL (m) \n 0.5 \n\n1.25\n3\n\n  \n",
        b",level\n0,0.5\n1,1.25\n2,3\n",
        b"time;Level;note\n0;0,5;caf\xE9\n;;\n1;1,25;\n2;3;\"a;b\"\n",
        b"Tank level log\nexported 2026-01-01, 10:00\n\ntime\tlevel\n0\t0.5\n1\t1.25\n2\t3\n",
        b"Level\n\ntime,level\n0,0.5\n1,1.25\n2,3\n",
        b"time (s) level (m) temp\n0 0.5 9\n1 1.25 9\n2 3 9\n",
        b"level\n,level\n0,0.5\n1,1.25\n2,3\n",
        b"sep=;\nlevel;;\n0,5;;\n1,25;;\n3;;\n",
        b"level,level error\n0.5,9\n1.25,9\n3,9\n",
        b"# time level\n0 0.5\n1   1.25\n 2 3\n",
    ];
    for form in forms {
        assert_eq!(
            read("a.csv", form, ONE).unwrap(),
            [[0.5, 1.25, 3.0]],
            "{}",
            String::from_utf8_lossy(form)
        );
    }
}

#[test]
fn columns_are_found_by_name_and_episodes_by_label() {
    let table = "Flow_Rate,Episode,level\n2,a,1\n4,a,3\n6,b,5\n";
    assert_eq!(read("a.csv", table, TWO).unwrap(), [vec![1.0, 2.0, 3.0, 4.0], vec![5.0, 6.0]]);
    assert_eq!(read("a.txt", "1 2\n3 4\n", TWO).unwrap(), [[1.0, 2.0, 3.0, 4.0]]);
}

#[test]
fn an_empty_cell_is_a_missing_sample_and_never_zero() {
    for form in [
        "t,level\n0,1\n1,\n2,3\n",
        "level\n1\n\"\"\n3\n",
        "level\r\n1\r\n\"\"\r\n3\r\n",
        "level\n1\n#N/A\n3\n",
    ] {
        assert_eq!(read("a.csv", form, ONE).unwrap(), [[1.0, -1.0, 3.0]], "{form}");
    }
}

#[test]
fn a_row_of_empty_cells_is_refused_only_where_it_could_be_a_sample() {
    assert_eq!(read("a.csv", "level,flow rate\n,\n1,2\n\n3,4\n,\n,\n", TWO).unwrap(), [[1.0, 2.0, 3.0, 4.0]]);
    let error = read("a.csv", "level,flow rate\n1,2\n,\n3,4\n", TWO).unwrap_err();
    assert!(format!("{error:#}").contains("line 3 has only empty cells"), "{error:#}");
}

#[test]
fn arrays_of_any_number_type_order_and_rank() {
    let fortran = Array::from_shape_vec((2, 2).f(), vec![1.0f64, 3.0, 2.0, 4.0]).unwrap();
    assert_eq!(read("a.npy", npy(&fortran), TWO).unwrap(), [[1.0, 2.0, 3.0, 4.0]]);
    assert_eq!(read("a.NPY", npy(&array![1i16, 2]), ONE).unwrap(), [[1.0, 2.0]]);
    assert_eq!(
        read("a.npy", npy(&array![[1f32, 2.0, 3.0], [4.0, 5.0, 6.0]]), ONE).unwrap(),
        [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]
    );

    let mut archive = NpzWriter::new_compressed(std::io::Cursor::new(Vec::new()));
    for (name, values) in
        [("time", array![0.0, 0.1]), ("flow_rate", array![2.0, 4.0]), ("Level", array![1.0, 3.0])]
    {
        archive.add_array(name, &values).unwrap();
    }
    assert_eq!(read("a.npz", archive.finish().unwrap().into_inner(), TWO).unwrap(), [[1.0, 2.0, 3.0, 4.0]]);
}

#[test]
fn doubtful_files_are_refused_with_the_cause() {
    let cut = npy(&Array2::<f32>::zeros((1000, 1)))[..200].to_vec();
    let cases: [(&str, &[u8], &str); 16] = [
        ("a.csv", b"", "empty"),
        ("a.csv", b"level\n", "no samples"),
        ("a.csv", b"time,height\n0,1\n", "it has no `level`"),
        ("a.csv", b"t,level\n0,low\n1,high\n", "line 2: `low` is not a number"),
        ("a.csv", b"level,level\n1,2\n", "2 times"),
        ("a.csv", b"t,level\n0,1,5\n", "line 2 has 3 cells"),
        ("a.csv", b"level\n1,234\n5,678\n", "decimal or a thousands"),
        ("a.csv", b"level\n1,5\n1.234\n", "line 3: `1.234` in `level` could have a decimal or a thousands"),
        ("a.csv", b"level\n1\n1..5\n2\n", "line 3: `1..5` in `level` is not a number"),
        ("a.csv", b"time,water level\n0,1\n", "it has no `level`"),
        ("a.txt", b"wall time level temp\n0 1 2\n", "it has no `level`"),
        ("a.csv", b"t,level\n0,1\nt,flow\n0,2\n", "line 3 starts another table"),
        ("a.csv", b"0,1\n1,2\n", "it has no `level`"),
        ("a.npy", &npy(&Array2::<f32>::zeros((100, 2))), "shape [100, 2]"),
        ("a.npy", &cut, "cut short"),
        ("a.npz", b"PK nothing", "not a whole .npz"),
    ];
    for (name, bytes, cause) in cases {
        let error = format!("{:#}", read(name, bytes, ONE).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn forecast_writes_every_kth_tick_and_scores_as_eval_does() {
    let folder = Folder::new();
    folder.json("simulate spill --episodes 2 --seed 3 --out spills.npz");
    assert_eq!(folder.array("spills.npz", "action").shape(), [2, 430, 1]);
    let forecast = folder.json("forecast spill spills.npz --seed 3 --particles 5 --out all.npz");
    assert_eq!(forecast["scores"], folder.json("eval spill --episodes 2 --seed 3 --particles 5")["scores"]);
    assert!(number(&forecast, "/baselines/persistence/energy") > number(&forecast, "/scores/energy"));

    folder.json("forecast spill spills.npz --seed 3 --particles 5 --every 100 --out some.npz");
    let (all, some) = (folder.array("all.npz", "particles"), folder.array("some.npz", "particles"));
    assert_eq!(all.shape(), [2, 430, 5, 300, 1]);
    assert_eq!(all.slice(s![.., ..;100, .., .., ..]).into_dyn(), some);
    assert!(all.iter().all(|&intensity| intensity > 0.0));
}

#[test]
fn a_failed_forecast_loses_nothing() {
    let folder = Folder::new();
    folder.write("old.npz", "precious").write("far.csv", "position\n4e7\n5e7\n");
    folder.refuses("forecast walk far.csv --out old.npz", &["2 of 2 samples", "scale them"]);
    assert_eq!(std::fs::read(folder.path("old.npz")).unwrap(), b"precious");

    array![1f32, 2.0].write_npy(File::create(folder.path("data.npy")).unwrap()).unwrap();
    folder.refuses("forecast spill data.npy --out ./data.npy", &["also an input"]);
}

#[test]
fn a_byte_in_a_config_that_is_not_utf8_is_pointed_out() {
    let config = [b"# 20 \xB5s\n", SPILL_CONFIG.as_bytes()].concat();
    Folder::new()
        .write("loop.toml", config)
        .run("eval loop.toml --episodes 1")
        .says(0, &["loop.toml", "not UTF-8"]);
}

#[test]
fn configs_and_manifests_saved_on_windows_read_the_same() {
    let (folder, mut files) = (Folder::new(), Files::spill());
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    files
        .0
        .entry("model.toml".into())
        .and_modify(|text| *text = windows(str::from_utf8(text).unwrap()).into());
    files.write(&folder.path("rig/my model"));
    folder.write(
        "rig/loop.toml",
        windows(&SPILL_CONFIG.replace("bundle = \"spill\"", "bundle = \"my model\"")),
    );
    assert_eq!(
        folder.json("eval rig/loop.toml --episodes 1")["scores"],
        folder.json("eval spill --episodes 1")["scores"]
    );
}
