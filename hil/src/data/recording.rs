//! The samples and the sent actions of one of our recordings.

use std::path::Path;

use anyhow::{Result, ensure};
use sbfm_runtime::{journal::Event, recording::Reader};
use sbfm_wire::Status;

use super::{
    Request,
    names::with_unit,
    roles::Roles,
    rows::{Rows, Scale},
};

pub fn read(path: &Path, request: &Request) -> Result<Rows> {
    let mut reader = Reader::open(path)?;
    let (observed, particle) = (reader.bundle.manifest.observation.clone(), &reader.bundle.manifest.particle);
    ensure!(observed.shape.is_empty(), "it observed fields, and only channels are read from a recording");
    let sampled = observed.names.iter().enumerate().map(|(at, name)| with_unit(name, observed.unit(at)));
    let acted = particle.action_values().into_iter().filter(|_| particle.shape.is_empty()).map(|channel| {
        let name = particle.name(channel);
        let name = if observed.position(&name).is_some() { format!("{name} action") } else { name };
        with_unit(&name, particle.unit(channel))
    });
    let roles = Roles::assign(sampled.chain(acted).collect(), request, |_| true)?;
    let roles = Roles { time: None, date: None, ..roles };
    let columns: Vec<_> = roles.channels.iter().map(|source| source.column).collect();

    let period_s = reader.period_us().map(|period_us| f64::from(period_us) / 1e6);
    let (mut rows, mut last) = (Rows::new(roles, Scale::Ticks(period_s), "tick"), None);
    while let Some(record) = reader.next_record()? {
        let tick = match record.event {
            Event::Tick(tick) => tick,
            Event::Begin { .. } => {
                rows.end_episode();
                continue;
            }
            _ => continue,
        };
        let before = last.replace((tick.episode, tick.tick));
        if before.is_some_and(|(episode, earlier)| episode != tick.episode || earlier >= tick.tick) {
            rows.end_episode();
        }
        rows.begin_row(tick.tick.into(), Some(tick.tick.into()));
        let value = |column: usize| match column < observed.count() {
            true => record.values.get(column).map(|&value| observed.believed(column, value)),
            false => {
                let sent = record.values.get(column + observed.image_values()).copied();
                sent.filter(|_| tick.status.is_some_and(Status::is_trusted))
            }
        };
        rows.values.extend(columns.iter().map(|&column| value(column).unwrap_or(f32::NAN)));
    }
    if reader.cut_short() {
        log::warn!("{} was cut short, and is read as far as it goes", path.display());
    }
    Ok(rows)
}
