//! On a made-up archive, in which every point of frame i is at i centikelvin.

use std::fs::File;

use ndarray::Array3;
use ndarray_npy::NpzWriter;

use super::{archive::FRAMES_A_YEAR, *};
use crate::rollout::simulate;

fn open(frames: usize, part: Part) -> Result<Weather> {
    let file = tempfile::NamedTempFile::new()?;
    let mut out = NpzWriter::new(File::create(&file)?);
    out.add_array("air_centikelvin", &Array3::from_shape_fn([frames, 25, 53], |(frame, _, _)| frame as i16))?;
    out.finish()?;
    Weather::open(Settings { file: Some(file.path().into()), part }, 1)
}

fn frame_of(kelvin: f32) -> usize {
    (100.0 * kelvin).round() as usize
}

#[test]
fn test_clips_score_each_date_once_and_all_lie_after_the_training_dates() {
    let [mut training, mut test] = [Part::Training, Part::Test].map(|part| open(2920, part).unwrap());
    let whole = simulate(&mut training, 0, 5000).unwrap();
    assert_eq!((whole.nrows(), frame_of(whole[[2183, 0]])), (2184, 2183));
    let scored = (0..test.distinct_episodes().unwrap()).flat_map(|episode| {
        let clip = simulate(&mut test, episode, CLIP_FRAMES).unwrap();
        assert_eq!(clip.nrows(), 32);
        SCORED_TICKS.map(move |tick| frame_of(clip[[tick as usize, 0]]))
    });
    assert!(scored.eq(2189..2894));
}

#[test]
fn the_ensembles_draw_on_training_dates_of_the_same_season_and_hour() {
    let weather = open(2920, Part::Test).unwrap();
    for (episode, now) in [(0, 2189), (46, 2879)] {
        let [seasonal, persistent] = [Peer::SeasonalClimatology, Peer::PersistenceEnsemble].map(|peer| {
            let mut ensemble = weather.peer(peer, 30, 12).unwrap();
            ensemble.begin(episode).unwrap();
            let particles = ensemble.forecast(5, &[]).unwrap().unwrap();
            particles.iter().step_by(25 * 53).map(|&kelvin| frame_of(kelvin)).collect::<Vec<_>>()
        });
        for member in seasonal.chunks(12) {
            let apart = (now + 1 - member[0]) % FRAMES_A_YEAR;
            assert!(
                member[11] < TRAINING.end && apart.is_multiple_of(4) && !(81..1380).contains(&apart),
                "{member:?}"
            );
        }
        assert!(persistent.chunks(12).all(|member| member.iter().copied().eq(now + 1..now + 13)));
    }
}

#[test]
fn a_missing_or_wrong_file_is_refused_with_its_cause() {
    let says = |opened: Result<Weather>| format!("{:#}", opened.err().unwrap());
    assert!(says(Weather::open(Settings { file: None, part: Part::Test }, 0)).contains("plant.file"));
    assert!(says(open(100, Part::Test)).contains("is [100, 25, 53], not [2920, 25, 53]"));
}
