//! Trajectories of the public simulators, for the conformance tests.

use std::{fs::File, path::Path};

use ndarray::{ArrayD, Axis};
use ndarray_npy::NpzReader;

/// Arrays with a case on each row, from a file in the folder that `SBFM_REFERENCE_DIR` names.
pub fn cases<const N: usize>(file: &str, prefix: &str, names: [&str; N]) -> [ArrayD<f64>; N] {
    let folder = std::env::var("SBFM_REFERENCE_DIR").expect("SBFM_REFERENCE_DIR names the reference folder");
    let mut archive = NpzReader::new(File::open(Path::new(&folder).join(file)).unwrap()).unwrap();
    names.map(|name| {
        let name = format!("{prefix}{name}");
        let wide = archive.by_name(&name);
        let array: ArrayD<f64> = wide
            .or_else(|_| archive.by_name(&name).map(|narrow: ArrayD<f32>| narrow.mapv(f64::from)))
            .unwrap();
        assert!(!array.is_empty(), "`{name}` has no cases");
        array
    })
}

pub fn row(array: &ArrayD<f64>, indices: &[usize]) -> Vec<f64> {
    indices.iter().fold(array.view(), |view, &at| view.index_axis_move(Axis(0), at)).iter().copied().collect()
}

#[track_caller]
pub fn assert_near(found: &[f64], expected: &[f64], tolerance: f64, what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}");
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= tolerance, "{what}: value {index} is {found}, not {expected}");
    }
}
