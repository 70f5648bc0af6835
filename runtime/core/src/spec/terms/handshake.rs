//! What the runtime accepts in a handshake, and why it refuses.

use sbfm_wire::{Accept, Hello};

use super::Terms;
use crate::spec::manifest::Image;

/// Writes the handshake's form of a list of (name, unit) on a grid of `shape`, followed by images.
pub fn channel_list<'a>(
    channels: impl IntoIterator<Item = (&'a str, &'a str)>,
    shape: &[usize],
    images: &[Image],
) -> String {
    let written = |shape: &[usize]| format!("{shape:?}").replace(' ', "");
    let grid = if shape.is_empty() { String::new() } else { written(shape) };
    let channels = channels.into_iter().map(|(name, unit)| format!("{name}{grid}\t{unit}\n"));
    channels
        .chain(images.iter().map(|image| format!("{}\tu8{}\n", image.name, written(&image.shape))))
        .collect()
}

impl Terms {
    pub fn accept(&self, nonce: u32) -> Accept<'_> {
        let [observation_channels, action_channels, forecast_channels, more_statistics] =
            self.lists.each_ref().map(String::as_str);
        let (period_us, bundle_hash) = (self.period_us, self.bundle_hash);
        Accept {
            agreed: Hello { nonce, period_us, bundle_hash, observation_channels, action_channels },
            latency_ticks: self.latency_ticks,
            observation_encoding: self.observation_encoding,
            observation_batch: self.observation_batch,
            answer_encoding: self.answer_encoding,
            answer_every: self.answer_every,
            statistics: self.statistics,
            leads: self.leads.clone(),
            forecast_channels,
            more_statistics,
        }
    }

    /// Says why a bench's offer cannot be accepted, if it cannot.
    pub fn objection(&self, offer: &Hello) -> Option<String> {
        let ours = self.accept(offer.nonce).agreed;
        let differ = |what, bench: String, runtime: String| {
            Some(format!(
                "{what}: the bench has {bench:.1000} and the runtime {runtime:.1000}; give both the same config"
            ))
        };
        if offer.period_us != ours.period_us {
            return differ(
                "the periods differ",
                format!("{} µs", offer.period_us),
                format!("{} µs", ours.period_us),
            );
        }
        let lists = [
            ("the observed channels differ", offer.observation_channels, ours.observation_channels),
            ("the action channels differ", offer.action_channels, ours.action_channels),
        ];
        if let Some((what, bench, runtime)) =
            lists.into_iter().find(|(_, bench, runtime)| !same_channels(bench, runtime))
        {
            return differ(what, show_channels(bench), show_channels(runtime));
        }
        if offer.bundle_hash != [0; 32] && offer.bundle_hash != ours.bundle_hash {
            return differ(
                "the bundles differ",
                hex::encode(&offer.bundle_hash[..8]),
                hex::encode(&ours.bundle_hash[..8]),
            );
        }
        None
    }
}

fn channels(list: &str) -> impl Iterator<Item = (&str, &str)> {
    list.lines().map(|line| line.split_once('\t').unwrap_or((line, "")))
}

/// Whether two lists of channels agree. A bundle that declares no unit accepts any.
fn same_channels(bench: &str, runtime: &str) -> bool {
    channels(bench).count() == channels(runtime).count()
        && channels(bench).zip(channels(runtime)).all(|(bench, ours)| bench == ours || (bench.0, "") == ours)
}

fn show_channels(list: &str) -> String {
    format!("{:?}", channels(list).map(|(name, unit)| format!("{name} in {unit}")).collect::<Vec<_>>())
}
