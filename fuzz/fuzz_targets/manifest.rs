#![no_main]

use sbfm_core::spec::{config::Config, limits, manifest::Manifest, text};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = text::decode(bytes, |_| ());
    if let Ok(manifest) = Manifest::parse(&text) {
        assert!(limits::tensor_len(&manifest.particle_shape(1)).unwrap() > 0);
        assert!(manifest.observation.normalise(0, 1.0).is_none_or(f32::is_finite));
    }
    if let Ok(config) = Config::parse(&text) {
        assert!(config.period_us > 0 && config.answers.every > 0);
    }
});
